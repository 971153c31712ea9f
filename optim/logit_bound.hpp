#pragma once

#include <vector>

#include "core/tensor.hpp"

// Bounds that hold for every input. A LayerNorm's output is at most r = √width·max|gain| + ‖shift‖ long.

namespace gyre::optim {

/// A LayerNorm and the linear layer that reads it.
struct NormedProjection {
  Tensor gain, shift;
  Tensor weight, bias;
};

/// For each head of a fused qkv: |logit| ≤ (‖W_q‖₂r + ‖b_q‖)(‖W_k‖₂r + ‖b_k‖)/√head size. RoPE keeps lengths.
std::vector<double> attention_logit_bounds(const NormedProjection& qkv, Index heads);

/// |output logit| ≤ the largest ‖row‖·r + |bias|.
double output_logit_bound(const NormedProjection& head);

/// The share by which rounding can carry a computed logit past its bound.
double rounding_margin(DType precision);

}  // namespace gyre::optim
