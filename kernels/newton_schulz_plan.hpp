#pragma once

#include "core/function_ref.hpp"
#include "kernels/kernels.hpp"

// Newton-Schulz as a list of products, which every fast backend runs in its own way.
//
// A step is X ← ZX with Z = aI + bR + cR² and R = XXᵀ. Every product but ZX is symmetric, and costs half.
// A long X takes its steps in groups that touch it only twice: R ← ZRZ follows X, Q ← ZQ collects the steps,
// and X ← QX ends the group.

namespace gyre::kernels {

/// The matrices that a plan names. X starts in `x`, laid wide, and ends in `out`.
enum class Planned : std::uint8_t { none, out, x, next_x, r, z, q, spare };

constexpr bool is_square(Planned matrix) { return matrix >= Planned::r; }

/// c = alpha·a·b + beta·addend + diagonal·I, where c is none of the others. A square c is symmetric, and then
/// b stands for its transpose. A cubic's Z has no a and b.
struct PlannedProduct {
  Planned c, a, b;
  float alpha = 1;
  Planned addend = Planned::none;
  float beta = 1;
  float diagonal = 0;
};

/// For an X of this shape and dtype, laid wide. Its data is not read.
void plan_newton_schulz(std::span<const Quintic> steps, const View& x,
                        FunctionRef<void(const PlannedProduct&)> take);

/// Batches laid wide. All but `out` are scratch in the products' precision.
struct NewtonSchulzMatrices {
  View out, x, next_x;
  /// Four square matrices for each of x, one below another.
  View squares;
};

/// Runs the plan as one Gemm per product.
void run_newton_schulz_plan(std::span<const Quintic> steps, const NewtonSchulzMatrices& matrices,
                            void (*gemm)(const Gemm&));

}  // namespace gyre::kernels
