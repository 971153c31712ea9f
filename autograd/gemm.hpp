#pragma once

#include "autograd/ops.hpp"

// The parts of `linear`, for the ops that fuse it.

namespace gyre {

/// The shape of x·Wᵀ + bias. Refuses, in the op's name, a layer that does not fit x.
Shape checked_shape(std::string_view op, const Tensor& x, const Linear& layer);

/// y = x·Wᵀ + bias + residual.
kernels::Gemm forward_product(const Tensor& y, const Tensor& x, const Linear& layer, const Var& residual = {});

/// Adds to the gradients of x and of the layer. It must be its op's last write to the weight's.
void linear_backward(const Var& x, const Linear& layer, const Tensor& dy);

}  // namespace gyre
