#pragma once

#include "core/types.hpp"

namespace gyre::optim {

enum class ScheduleShape : std::uint8_t { linear, constant, cosine };

/// The factor on every rate. It rises linearly to 1 over the warm-up; `linear` and `cosine` then fall from 1 to
/// 0.1 at the last step.
struct Schedule {
  ScheduleShape shape = ScheduleShape::linear;
  Index steps = 1000;
  Index warmup = 0;

  /// For step 1 … steps.
  float factor(Index step) const;
};

}  // namespace gyre::optim
