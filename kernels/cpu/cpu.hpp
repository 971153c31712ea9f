#pragma once

#include "kernels/backend.hpp"

// The kernels of one instruction set. kernels.hpp says what each computes.

namespace gyre::kernels::GYRE_ISA {

void gemm(const Gemm& op);
Index packed_bytes(const View& b, DType precision);
void pack_right(const PackRight& op);
double spin_multipliers(DType precision);
void newton_schulz(const NewtonSchulz& op);

void map(const Map& op);
void reduce(const Reduce& given);
/// In double, where the square of any f32 fits.
double sum_of_squares(const float* values, Index count);
void dropout(const Dropout& op);
void uniform(const Uniform& op);

void adam(const Adam& op);
void adam_step(const FusedStep& step);

void gram_schmidt(const GramSchmidt& op);
void top_choices(const TopChoices& op);

void layer_norm(const LayerNorm& op);
void layer_norm_backward(const LayerNormBackward& op);
void embedding(const Embedding& op);
void embedding_backward(const EmbeddingBackward& op);
void cross_entropy(const CrossEntropy& op);

void rope(const Rope& op);
void attention(const Attention& op);
void attention_backward(const AttentionBackward& op);

/// The elements that are worth waking a thread for, in a kernel that only streams through them.
constexpr Index streaming_grain = 1 << 15;

/// The same in rows of this width.
constexpr Index row_grain(Index width) { return streaming_grain / (width + 1) + 1; }

}  // namespace gyre::kernels::GYRE_ISA
