#pragma once

#include <span>

#include "autograd/var.hpp"
#include "core/function_ref.hpp"

namespace gyre {

struct GradientCheckOptions {
  /// The loss must be smooth within two steps of each element. A smaller step magnifies the loss's rounding.
  float step = 0.02F;
  /// A larger leaf is checked at this many of its elements, drawn with a fixed seed.
  Index elements_per_leaf = 256;
};

/// The element where the tape and finite differences disagree most.
struct GradientMismatch {
  /// |analytic − numeric| over the leaf's largest gradient: under about 1e-3 if every backward is right.
  /// Infinite if either is not finite.
  double error = 0;
  Index leaf = 0;
  Index element = 0;
  double analytic = 0;
  double numeric = 0;
};

/// Compares what `differentiate` gives for f32 leaves with fourth-order central differences of the loss, which
/// must be a function of the leaves alone. Their values are moved in place, and put back.
GradientMismatch check_gradients(std::span<const Var> leaves, FunctionRef<Var()> loss,
                                 const GradientCheckOptions& options = {});

}  // namespace gyre
