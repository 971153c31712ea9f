#pragma once

#include <limits>

#include "kernels/parity/parity.hpp"

namespace gyre::lab {

/// Runs the table of cases on each backend, and on a GPU also those that reach its other paths. `most_cases`
/// limits each kernel's, in each table and precision.
std::vector<kernels::parity::Finding> compare_kernels(const std::vector<const kernels::Backend*>& backends,
                                                      const std::vector<DType>& precisions,
                                                      Index most_cases = std::numeric_limits<Index>::max());

/// Trains a small model of odd sizes on each backend and on the reference kernels, in each precision, and
/// compares the logits, each parameter's gradient, and the losses and weights of each optimizer's steps.
std::vector<kernels::parity::Finding> compare_training(const std::vector<const kernels::Backend*>& backends,
                                                       const std::vector<DType>& precisions, Index steps);

/// Muon on matrices that are too large for the reference kernels, and that a GPU takes in other ways.
kernels::parity::Finding compare_large_steps(const kernels::Backend& gpu, DType precision);

/// Returns the device. A GPU must first pass a brief form of these, once in a process, so that a wrong kernel
/// cannot silently train a model. Throws Error with the first miss.
Device verified(Device device);

}  // namespace gyre::lab
