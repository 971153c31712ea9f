#include "optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gyre::optim {

float Schedule::factor(Index step) const {
  constexpr double last_factor = 0.1;
  const Index top = std::max<Index>(warmup, 1);
  if (step <= top) return static_cast<double>(step) / top;
  if (shape == ScheduleShape::constant) return 1;
  const double progress = step >= steps ? 1 : static_cast<double>(step - top) / (steps - top);
  const double fall =
      shape == ScheduleShape::linear ? progress : (1 - std::cos(std::numbers::pi * progress)) / 2;
  return std::lerp(1.0, last_factor, fall);
}

}  // namespace gyre::optim
