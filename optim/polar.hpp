#pragma once

#include <vector>

#include "core/tensor.hpp"
#include "kernels/kernels.hpp"

// The polar factor UVᵀ of X = UΣVᵀ: the nearest matrix with orthonormal rows or columns.

namespace gyre::optim {

using kernels::Quintic;

enum class NsSchedule : std::uint8_t {
  jordan,         ///< One steep quintic, repeated. It never converges: five steps leave σ in about [0.5, 1.2].
  polar_express,  ///< The minimax quintic for each step's interval (Amsel et al., arXiv:2505.16932).
};

inline constexpr int max_ns_steps = 100;

/// For X/‖X‖_F. Polar Express has its paper's margin of 1.01 for rounding, on that norm and on seven steps.
std::vector<Quintic> ns_coefficients(NsSchedule schedule, int steps);

/// Where the steps send one singular value.
double apply_steps(std::span<const Quintic> steps, double singular_value);

/// The most that the steps make of a singular value in [0, 1].
double largest_output(std::span<const Quintic> steps);

/// Newton-Schulz on each matrix (the last two axes) of an f32 tensor, from X/‖X‖_F.
Tensor newton_schulz(const Tensor& matrices, std::span<const Quintic> steps, DType precision = DType::f32);

}  // namespace gyre::optim
