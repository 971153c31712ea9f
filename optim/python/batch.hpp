#pragma once

#include <optional>
#include <span>

#include "optim/recipes.hpp"

// Steps for a caller that keeps everything: the weights, the state, and settings that may change at any step.

namespace gyre::optim::python {

/// Parameters that share their settings and their count of steps.
struct Batch {
  Settings settings;
  /// With a lender.
  OptimizerOptions options;
  /// Repeated, in place of the settings' Newton-Schulz schedule.
  std::optional<Quintic> quintic;
  /// Whether the matrices lie in × out. Plain Muon on whole matrices then differs only in its shape scale.
  bool is_transposed = false;
  std::vector<Parameter> parameters;
};

/// On one device. If any gradient is not finite, throws Diverged and changes nothing. A GPU is waited for only
/// until that is known.
void step(std::span<const Batch> batches);

/// As Optimizer::project.
double project(std::span<const Batch> batches);

}  // namespace gyre::optim::python
