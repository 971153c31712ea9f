#pragma once

#include <span>

#include "core/random.hpp"
#include "kernels/view.hpp"

// One declaration per kernel: a struct of its operands, with its formula. Every backend implements all of them.
// Arithmetic is in f32 or better, whatever the dtypes of the views; results round to nearest even.
// Unless a kernel says otherwise, rows are contiguous. Callers check shapes; kernels trust them.

namespace gyre::kernels {

enum class GeluForm : std::uint8_t {
  exact,  ///< x·Φ(x)
  tanh,   ///< x·(1 + tanh(√(2/π)·(x + 0.044715x³)))/2, which GPT-2 was trained with
};

/// c = gate ⊙ activation(alpha·a·b + beta·addend + bias + diagonal·I), for each matrix of c.
/// Each of a, b and c is contiguous along its rows or along its columns; addend, gate and slope lie as c does.
/// An a or b of one matrix serves every matrix of c.
struct Gemm {
  View c, a, b;
  /// With bf16, the elements of a and b are rounded to it first. With i8, which only a CPU has, each int8_group
  /// along the depth is rounded to whole 127ths of its largest magnitude. Sums are always f32.
  DType precision = DType::f32;
  float alpha = 1;
  /// May be c itself.
  View addend;
  float beta = 1;
  /// One f32 row, for a c with contiguous rows.
  View bias;
  float diagonal = 0;
  bool gelu = false;
  GeluForm gelu_form = GeluForm::exact;
  /// Receives GELU's derivative.
  View slope;
  View gate;
  /// c is known to be symmetric: one triangle is computed, and mirrored.
  bool symmetric = false;
  /// What PackRight made of b, on this backend and in this precision.
  const void* packed_b = nullptr;
};

/// Lays one matrix out as Gemm reads its right operand, for a weight that many products share.
struct PackRight {
  /// Backend::packed_bytes(b, precision) of them.
  void* packed;
  View b;
  DType precision;
};

enum class MapOp : std::uint8_t {
  fill,           ///< alpha
  scale,          ///< alpha·a, which also copies and converts
  combine,        ///< alpha·a + beta·b
  multiply,       ///< alpha·a·b
  divide,         ///< alpha·a/b
  clamp,          ///< a, held within [alpha, beta]
  exp,            ///< exp a
  log,            ///< ln a
  sqrt,           ///< √a
  tanh,           ///< tanh a
  sign,           ///< −1, 0 or 1
  agree,          ///< 0 where a and b have opposite signs, else 1
  quotient,       ///< alpha·a/b, or 0 where b is 0
  gelu,           ///< a·Φ(a)
  gelu_backward,  ///< b·gelu′(a)
  tanh_backward,  ///< b·(1 − a²), where a is the tanh
  relu_backward,  ///< b where a > 0, else 0
};

/// out = op(a, b), element by element, with any strides. Axes of a and b of size 1 broadcast. out may be a or
/// b.
struct Map {
  MapOp op;
  View out, a, b;
  float alpha = 1;
  float beta = 1;
  /// Adds to out instead, here and in the kernels below.
  bool accumulate = false;
};

enum class ReduceOp : std::uint8_t {
  sum,   ///< Σ a
  dot,   ///< Σ a·b
  norm,  ///< √Σ a², with no overflow or underflow on the way
  max,   ///< the largest a
};

/// out = alpha · op over the axes where out has size 1. b broadcasts to a. Any strides.
struct Reduce {
  ReduceOp op;
  View out, a, b;
  float alpha = 1;
  bool accumulate = false;
};

/// Each row of each matrix: y = gain ⊙ (x − mean)/√(variance + epsilon) + shift.
struct LayerNorm {
  View y, x;
  const float* gain;
  /// May be null.
  const float* shift;
  /// Receives each row's mean and 1/√(variance + epsilon), side by side.
  float* moments;
  float epsilon;
  /// Otherwise means count as 0, here and in the backward, which gives the RMS norm.
  bool centred = true;
};

/// With x̂ the normalised row and g = gain ⊙ dy: dx = (g − mean g − x̂·mean(g ⊙ x̂))/√(variance + epsilon).
struct LayerNormBackward {
  /// In x's dtype.
  View dx;
  /// Receives two rows: the gain's gradient Σ dy ⊙ x̂, and the shift's Σ dy.
  float* affine_gradients;
  View dy, x;
  const float* gain;
  const float* moments;
  /// Applies to dx.
  bool accumulate = false;
  bool centred = true;
};

/// RoPE. A matrix is a sequence and a row is a position, holding heads side by side. Pair i of every head turns
/// by the angle whose cosine and sine are entries 2i and 2i + 1 of that position's row of the table.
struct Rope {
  View out, x;
  /// f32, positions × head size.
  View table;
  bool inverse = false;
};

/// What causal attention reads. A matrix is a sequence and a row is a position, holding heads side by side, all
/// in one dtype, which is also the products' precision. With fewer queries than keys, they are the last
/// positions.
struct AttentionInputs {
  View q, k, v;
  Index heads;
  /// If present, q and k are first turned as by Rope.
  View rope_table;
};

/// Each head: out = softmax(q·kᵀ/√head size, over the keys up to the query's position)·v.
struct Attention {
  View out;
  AttentionInputs in;
  // Each is [sequences, heads, queries], or null.
  float* log_sum_exp = nullptr;
  /// The largest visible logit.
  float* peak = nullptr;
  /// Of the softmax, in nats.
  float* entropy = nullptr;
};

/// Needs as many queries as keys.
struct AttentionBackward {
  View dq, dk, dv;
  View dout, out;
  AttentionInputs in;
  const float* log_sum_exp;
};

/// Row i of out = row ids[i] of the f32 table.
struct Embedding {
  View out, table;
  const std::int32_t* ids;
};

/// Adds row i of dout to row ids[i] of dtable, in order of i.
struct EmbeddingBackward {
  View dtable, dout;
  const std::int32_t* ids;
};

/// Each row: losses = weight · (log Σ exp logits − logits[target]).
struct CrossEntropy {
  float* losses;
  /// If present, receives weight · (softmax − one-hot target), in any dtype.
  View dlogits;
  View logits;
  const std::int32_t* targets;
  /// One per row, or null for 1.
  const float* weights = nullptr;
  /// Multiplies every weight.
  float scale = 1;
};

/// Element i of one row: out = 0 if random.uniform(first_draw + i) < rate, else x/(1 − rate). One dtype.
struct Dropout {
  View out, x;
  float rate;
  Random random;
  Index first_draw = 0;
};

/// out[i] = the first 24 bits of random.uniform(i).
struct Uniform {
  float* out;
  Index size;
  Random random;
};

/// Each matrix, in place: a row loses its parts along the earlier rows, and is scaled to length 1. For a few
/// f32 rows of about that length.
struct GramSchmidt {
  View rows;
  /// A row that is left shorter becomes zero.
  float least_length;
};

/// Row i of each f32 matrix is 1 at the place of its i-th largest score, and else 0. Of equal scores, the first
/// counts as larger.
struct TopChoices {
  View out;
  /// [matrices, out.cols]
  const float* scores;
};

/// m ← β₁m + (1 − β₁)g; v ← β₂v + (1 − β₂)g²; direction = m̂/(√v̂ + epsilon), corrected for the zero start.
struct Adam {
  float* direction;
  float* mean;
  float* square;
  const float* gradient;
  Index size;
  double beta1, beta2;
  float epsilon;
  /// From 1.
  Index step;
};

/// One Newton-Schulz step, which sends each singular value σ to aσ + bσ³ + cσ⁵.
struct Quintic {
  double a, b, c;
  /// Divides σ first in bf16, for a step that rounding could push past the range that it was fitted on.
  double bf16_margin = 1;

  /// σ ↦ this step of σ/divisor.
  constexpr Quintic stretched(double divisor) const {
    const double square = divisor * divisor;
    return {a / divisor, b / (divisor * square), c / (divisor * square * square), bf16_margin};
  }
  constexpr Quintic in(DType precision) const {
    return precision == DType::bf16 ? stretched(bf16_margin) : *this;
  }
};

/// Each matrix, laid wide: X ← aX + (bA + cA²)X with A = XXᵀ, once per step. Dense f32 views; out may be x.
struct NewtonSchulz {
  View out, x;
  /// At least one.
  std::span<const Quintic> steps;
  DType precision = DType::f32;
  /// First divides X by its Frobenius norm, at any scale that f32 can hold. Zero stays zero.
  bool normalize = true;
};

/// Brings the spectral norm of each dense f32 matrix to at most `cap`, in place. A vector is only scaled.
/// Otherwise, with W laid wide and t a little below the cap, G = WWᵀ/t², and k = ‖G^q‖_F^(1/2q) for the largest
/// q of 1, 2, 4 … 64 that keeps that norm below 2⁶⁰. Without such a q, W ← 0. If k > 1, with ε = min(1 − 1/k,
/// ⅓) and p the largest such power with ε(2p + 1) ≤ 1: W ← (W − ε(G/k²)^p·W)/(k(1 − ε)).
struct Cap {
  View matrices;
  /// From 1e-6 to 1e6.
  float cap;
};

}  // namespace gyre::kernels
