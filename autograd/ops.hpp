#pragma once

#include <optional>
#include <span>

#include "autograd/var.hpp"
#include "core/random.hpp"
#include "kernels/kernels.hpp"

// The differentiable operations. A result has its first operand's dtype unless it says otherwise, and a
// gradient has its value's. A product whose first operand is bf16 multiplies in bf16 and sums in f32.
// Operands share one device, except that ids, targets and their weights are best left on the host, which checks
// them and sends them over.

namespace gyre {

// elementwise.cpp. Shapes broadcast as in NumPy.

Var operator+(const Var& a, const Var& b);
Var operator-(const Var& a, const Var& b);
Var operator*(const Var& a, const Var& b);
Var operator/(const Var& a, const Var& b);
Var operator*(float factor, const Var& x);
Var cast(const Var& x, DType dtype);
Var exp(const Var& x);
Var log(const Var& x);
Var sqrt(const Var& x);
Var tanh(const Var& x);
Var relu(const Var& x);
/// x·Φ(x), with the exact normal distribution.
Var gelu(const Var& x);
/// exp x over its sum along an axis, in f32.
Var softmax(const Var& x, int axis);

// reduce.cpp. Results are f32.

Var sum(const Var& x);
Var mean(const Var& x);
/// The axis stays, with size 1.
Var sum(const Var& x, int axis);
Var mean(const Var& x, int axis);
/// √Σ x² of each matrix, as […, 1, 1], with no overflow or underflow on the way.
Var frobenius_norm(const Var& x);

// layout.cpp

Var reshape(const Var& x, const Shape& shape);
/// Swaps the last two axes.
Var transpose(const Var& x);
/// Entries [first, first + count) of an axis.
Var slice(const Var& x, int axis, Index first, Index count);
Var concatenate(const Var& a, const Var& b, int axis);
/// The same weight, packed copies too, whose gradient is passed on only when the backward returns to this call.
/// Shards take turns at a leaf, so one that is used both early and late would make them wait for each other.
Var alias(const Var& weight);

// gemm.cpp

/// […, m, k] × […, k, n], with equal leading axes; or × [k, n].
Var matmul(const Var& a, const Var& b);

/// A weight of [out, in], and a bias of [out] or none.
struct Linear {
  Var weight, bias;
};

struct LinearOptions {
  /// Added to the result, which takes its dtype.
  Var residual;
  std::optional<DType> dtype;
};

using kernels::GeluForm;

/// x·Wᵀ + bias.
Var linear(const Var& x, const Linear& layer, const LinearOptions& options = {});
/// linear(gelu(linear(x, up)), down, options), with the GELU and its derivative inside the products.
Var gelu_mlp(const Var& x, const Linear& up, const Linear& down, const LinearOptions& options = {},
             GeluForm form = GeluForm::exact);

struct Expert {
  Linear up, down;
  GeluForm form = GeluForm::exact;
};

/// A gelu_mlp for each run of the rows of [rows, width]: the first counts[0] go to expert 0, and so on.
Var expert_mlp(const Var& x, std::span<const Expert> experts, std::span<const Index> counts);

// layer_norm.cpp

struct Norm {
  Var gain, shift;
  float epsilon = 1e-5F;
};

/// Normalises the last axis.
Var layer_norm(const Var& x, const Norm& norm, std::optional<DType> dtype = {});

// embedding.cpp

/// Rows of an f32 table of [vocabulary, width], for i32 ids of any shape.
Var embedding(const Var& table, const Tensor& ids, DType dtype = DType::f32);
/// The reverse: an f32 table, with each row of `rows` added to the row that its id names.
Var add_to_rows(const Var& table, const Tensor& ids, const Var& rows);

// rope.cpp

/// [positions, head size]: cosine and sine of position × base^(−2i/head size), side by side.
Tensor rope_table(Index positions, Index head_size, double base = 10000);
/// Turns neighbouring pairs of each head of [sequences, positions, heads × head size].
Var rope(const Var& x, const Tensor& table);

// attention.cpp

/// For each query, as [sequences, heads, queries].
struct AttentionStatistics {
  /// The largest logit that it sees.
  Tensor peak;
  /// Of its softmax, in nats.
  Tensor entropy;
};

/// The keys and values of the positions seen so far, for inference.
struct KeyValueCache {
  /// [sequences, capacity, 2 × width], in the dtype of qkv.
  Tensor keys_and_values;
  Index length = 0;
};

struct AttentionOptions {
  Index heads = 1;
  /// If present, q and k are turned by it.
  Tensor rope_table;
  AttentionStatistics* statistics = nullptr;
  /// If present, qkv continues the cached positions, and joins them.
  KeyValueCache* cache = nullptr;
};

/// softmax(q·kᵀ/√head size)·v over earlier positions, from [sequences, positions, 3 × width] holding all of q,
/// then k, then v, each head by head. Memory is linear in the positions.
Var causal_attention(const Var& qkv, const AttentionOptions& options);

// attention_variants.cpp

/// In a qkv as causal_attention takes it, each head of q and of k becomes gain ⊙ x/√(mean x² + 1e-6). The gains
/// are [head size].
Var qk_norm(const Var& qkv, const Var& q_gain, const Var& k_gain);

/// Each is [sequences, positions, heads × size], except that all heads share k_rotary. Content and v have one
/// size, and the rotary parts another.
struct LatentHeads {
  Var q_content, q_rotary, k_content, k_rotary, v;
};

/// As rope_table for the rotary part, which comes first; it leaves the content unturned.
Tensor latent_rope_table(Index positions, Index rotary_size, Index content_size);
/// causal_attention with the logits (q_content·k_content + q_rotary·k_rotary)/√(content + rotary size). The
/// options' table and cache are for heads of that joint size.
Var latent_attention(const LatentHeads& parts, const AttentionOptions& options);

// dropout.cpp

/// Zeroes element i if draw first_draw + i is below `rate`, and divides the others by 1 − rate.
Var dropout(const Var& x, float rate, Random random, Index first_draw = 0);

// cross_entropy.cpp

struct CrossEntropyOptions {
  /// f32, shaped as the targets; 1 if absent.
  Tensor weights;
  /// What the weighted sum is divided by. The default is the number of targets.
  std::optional<double> divisor;
};

/// Σ weight · −log softmax(logits)[target] / divisor, for logits of […, classes] and i32 targets of […].
Var cross_entropy(const Var& logits, const Tensor& targets, const CrossEntropyOptions& options = {});
/// cross_entropy of the f32 result of linear(x, head), which exists for only a few rows at a time.
Var linear_cross_entropy(const Var& x, const Linear& head, const Tensor& targets,
                         const CrossEntropyOptions& options = {});
/// How many rows that is.
Index logit_rows_at_once(Device device, Index rows, Index classes);

// newton_schulz.cpp

/// Each matrix, laid wide and divided by its norm: X ← aX + (bA + cA²)X with A = XXᵀ, once per step.
Var newton_schulz(const Var& matrices, std::span<const kernels::Quintic> steps);

}  // namespace gyre
