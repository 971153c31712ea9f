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
  anvil,          ///< Six steps that end no more than 4e-4 above 1.
  cubic,          ///< 1.5σ − 0.5σ³, repeated: slow from afar, and never above 1.
  converged,      ///< Polar Express until every σ from 1e-5·‖X‖_F up is 1, as far as f32 can tell.
};

/// In the order of the enumerators.
inline constexpr const char* ns_schedule_names = "jordan|polar-express|anvil|cubic|converged";

/// ANVIL's and the converged schedule have no other length.
int default_steps(NsSchedule schedule);

/// The defaults are the paper's.
struct PolarExpress {
  /// The least singular value to plan for.
  double lowest = 1e-3;
  /// Fitting from no lower than cushion·high keeps the trough of a step off zero, where rounding flips signs.
  double cushion = 0.02407327424182761;
  /// Against rounding, X is divided by these: once, and before each of the first steps.
  double norm_margin = 1.01, step_margin = 1.01;
  int steps_with_margin = 7;
  /// Whether later steps are fitted to what the margins leave.
  bool plans_for_margins = false;

  std::vector<Quintic> coefficients(int steps) const;
};

inline constexpr int max_ns_steps = 100;

/// For X/‖X‖_F.
std::vector<Quintic> ns_coefficients(NsSchedule schedule, int steps);

/// Where the steps send one singular value.
double apply_steps(std::span<const Quintic> steps, double singular_value);

/// The most that the steps make of a singular value in [0, 1].
double largest_output(std::span<const Quintic> steps);

/// Newton-Schulz on each matrix (the last two axes) of an f32 tensor, from X/‖X‖_F.
Tensor newton_schulz(const Tensor& matrices, std::span<const Quintic> steps, DType precision = DType::f32);

/// The polar factor of each matrix, by the converged schedule in f32.
Tensor converged_polar(const Tensor& matrices);

/// Complex matrices, as two f32 tensors of one shape.
struct Complex {
  Tensor real, imaginary;
};

/// UVᴴ of each matrix: for a square one, the nearest unitary.
Complex converged_polar(const Complex& matrices);

}  // namespace gyre::optim
