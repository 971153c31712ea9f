#pragma once

#include "kernels/parity/parity.hpp"

namespace gyre::lab {

/// Trains a small model of odd sizes on each backend and on the reference kernels, in each precision, and
/// compares the logits, each parameter's gradient, and the losses and weights of each optimizer's steps.
std::vector<kernels::parity::Finding> compare_training(const std::vector<const kernels::Backend*>& backends,
                                                       const std::vector<DType>& precisions, Index steps);

}  // namespace gyre::lab
