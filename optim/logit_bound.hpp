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

/// Under QK-norm, for every head: |logit| ≤ √head size · max|q gain| · max|k gain|.
double qk_norm_logit_bound(const Tensor& q_gain, const Tensor& k_gain);

/// A LayerNorm, and the matrices by which latent attention makes q and k from it.
struct LatentProjections {
  Tensor gain, shift;
  Tensor q_down, q_up, q_rotary, kv_down, k_up, k_rotary;
};

/// For each head: |logit| ≤ r²(‖q_up·q_down‖₂‖k_up·kv_down‖₂ + ‖q_rotary·q_down‖₂‖k_rotary‖₂)/√head size, with
/// its own rows of q_up, k_up and q_rotary. The head size counts content and rotary part.
std::vector<double> latent_logit_bounds(const LatentProjections& layer, Index heads);

/// |output logit| ≤ the largest ‖row‖·r + |bias|.
double output_logit_bound(const NormedProjection& head);

/// The share by which rounding can carry a computed logit past its bound.
double rounding_margin(DType precision);

}  // namespace gyre::optim
