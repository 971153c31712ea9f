#include "optim/stages.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gyre::optim {

double shape_factor(ShapeScale rule, Index rows, Index cols) {
  const double aspect = static_cast<double>(rows) / static_cast<double>(cols);
  switch (rule) {
    case ShapeScale::mup: return std::sqrt(aspect);
    case ShapeScale::keller: return std::sqrt(std::max(1.0, aspect));
    case ShapeScale::moonshot: return 0.2 * std::sqrt(std::max(rows, cols));
  }
  return 1;
}

namespace stages {

Stage adam(const AdamOptions& options) {
  const auto start = [](Slot& slot) {
    slot.add("adam.mean", slot.weight.shape());
    slot.add("adam.square", slot.weight.shape());
  };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor gradient = update.rewrite_direction();
    adam_direction(update.direction, slot["adam.mean"], slot["adam.square"], gradient, options, update.step);
  };
  return {.name = "adam", .start = start, .apply = apply};
}

// The average of the changes is A = (1 − β)(G − E), with E the average of the earlier gradients. So one buffer
// does for the paper's two.
Stage mona(double beta, double alpha) {
  const auto start = [](Slot& slot) { slot.add("mona.mean", slot.weight.shape()); };
  const auto apply = [beta, share = alpha * (1 - beta)](Slot& slot, Update& update) {
    const Tensor gradient = std::exchange(update.direction, update.direction.empty_like());
    combine(update.direction, 1 + share, gradient, -share, slot["mona.mean"]);
    average(slot["mona.mean"], gradient, beta);
  };
  return {.name = "mona", .start = start, .apply = apply};
}

Stage momentum(double beta, bool nesterov) {
  const auto start = [](Slot& slot) { slot.add("momentum.mean", slot.weight.shape()); };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor& mean = slot["momentum.mean"];
    average(mean, update.direction, beta);
    if (nesterov) {
      const Tensor gradient = update.rewrite_direction();
      combine(update.direction, 1 - beta, gradient, beta, mean);
    } else {
      update.direction = mean;
    }
  };
  return {.name = "momentum", .start = start, .apply = apply};
}

Stage orthogonalize(const std::vector<Quintic>& steps) {
  const auto apply = [steps](Slot&, Update& update) {
    const Tensor direction = update.rewrite_direction();
    iterate(update.direction, direction, steps, update.precision);
  };
  return {.name = "orthogonalize", .apply = apply, .products = 2 * static_cast<int>(steps.size())};
}

Stage shape_scale(ShapeScale rule) {
  const auto apply = [=](Slot& slot, Update& update) {
    update.scale *= shape_factor(rule, slot.weight.size(1), slot.weight.size(2));
  };
  return {.name = "shape_scale", .apply = apply};
}

Stage decay(double strength) {
  const auto apply = [=](Slot& slot, Update& update) {
    if (strength > 0) scale(slot.weight, 1 - update.rate * strength, slot.weight);
  };
  return {.name = "decay", .apply = apply};
}

Stage descend() {
  const auto apply = [](Slot& slot, Update& update) {
    combine(slot.weight, 1, slot.weight, -update.rate * update.scale, update.direction);
  };
  return {.name = "descend", .apply = apply};
}

}  // namespace stages
}  // namespace gyre::optim
