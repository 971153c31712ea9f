#include "optim/stages.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gyre::optim {

double shape_factor(ShapeScale rule, Index rows, Index cols, double rms) {
  const double aspect = static_cast<double>(rows) / static_cast<double>(cols);
  switch (rule) {
    case ShapeScale::mup: return std::sqrt(aspect);
    case ShapeScale::keller: return std::sqrt(std::max(1.0, aspect));
    case ShapeScale::moonshot: return rms * std::sqrt(std::max(rows, cols));
  }
  return 1;
}

namespace {

struct TwoSpeeds {
  double fast_beta;
  kernels::Shares shares;

  static TwoSpeeds at(Index step, bool nesterov, std::optional<Index> run_steps) {
    const double progress = (step - 1.0) / std::max<Index>(run_steps.value_or(1000), 1);
    const double rise = progress / 0.24, fall = run_steps ? (1 - progress) / 0.05 : 1;
    const double beta = 0.85 + 0.08 * std::clamp(std::min(rise, fall), 0.0, 1.0);
    const bool blends = progress >= 0.514;
    const double lead = nesterov ? beta : 1, fast_share = blends ? 0.4385 : 1;
    return {blends ? 0.85 : beta,
            {static_cast<float>(1 - lead), static_cast<float>(lead * fast_share),
             static_cast<float>(lead * (1 - fast_share))}};
  }
};

}  // namespace

namespace stages {

using kernels::Average, kernels::FusedStep;

Stage adam(const AdamOptions& options) {
  const auto start = [](Slot& slot) {
    slot.add("adam.mean", slot.weight.shape());
    slot.add("adam.square", slot.weight.shape());
  };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor gradient = update.rewrite_direction();
    adam_direction(update.direction, slot["adam.mean"], slot["adam.square"], gradient, options, update.step);
  };
  const auto describe = [=](const Slot& slot, Update& update, FusedStep& step) {
    step.adam = adam_averages(slot["adam.mean"], slot["adam.square"], options, update.step);
  };
  return {.name = "adam", .start = start, .apply = apply, .describe = describe};
}

Stage lion(double beta1, double beta2) {
  const auto start = [](Slot& slot) { slot.add("lion.mean", slot.weight.shape()); };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor gradient = std::exchange(update.direction, update.direction.empty_like());
    combine(update.direction, beta1, slot["lion.mean"], 1 - beta1, gradient);
    map(kernels::MapOp::sign, update.direction, update.direction);
    average(slot["lion.mean"], gradient, beta2);
  };
  return {.name = "lion", .start = start, .apply = apply};
}

// The average of the changes is A = (1 − β)(G − E), with E the average of the earlier gradients. So one buffer
// does for the paper's two.
Stage mona(double beta, double alpha) {
  const auto start = [](Slot& slot) { slot.add("mona.mean", slot.weight.shape()); };
  const double share = alpha * (1 - beta);
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor gradient = std::exchange(update.direction, update.direction.empty_like());
    combine(update.direction, 1 + share, gradient, -share, slot["mona.mean"]);
    average(slot["mona.mean"], gradient, beta);
  };
  const auto describe = [=](const Slot& slot, Update&, FusedStep& step) {
    step.mona = Average::of(slot["mona.mean"].data<float>(), beta);
    step.mona_share = share;
  };
  return {.name = "mona", .start = start, .apply = apply, .describe = describe};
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
  const auto describe = [=](const Slot& slot, Update&, FusedStep& step) {
    step.momentum = Average::of(slot["momentum.mean"].data<float>(), beta);
    if (nesterov) step.shares = {step.momentum.rate, step.momentum.keep};
  };
  return {.name = "momentum", .start = start, .apply = apply, .describe = describe};
}

Stage two_speed_momentum(bool nesterov, std::optional<Index> run_steps) {
  constexpr double slow_beta = 0.98;
  const auto start = [](Slot& slot) {
    slot.add("momentum.mean", slot.weight.shape());
    slot.add("momentum.slow", slot.weight.shape());
  };
  const auto apply = [=](Slot& slot, Update& update) {
    const TwoSpeeds now = TwoSpeeds::at(update.step, nesterov, run_steps);
    const Tensor &fast = slot["momentum.mean"], &slow = slot["momentum.slow"];
    average(fast, update.direction, now.fast_beta);
    average(slow, update.direction, slow_beta);
    const Tensor gradient = update.rewrite_direction();
    combine(update.direction, now.shares.own, gradient, now.shares.momentum, fast);
    if (now.shares.slow != 0) combine(update.direction, 1, update.direction, now.shares.slow, slow);
  };
  const auto describe = [=](const Slot& slot, Update& update, FusedStep& step) {
    const TwoSpeeds now = TwoSpeeds::at(update.step, nesterov, run_steps);
    step.momentum = Average::of(slot["momentum.mean"].data<float>(), now.fast_beta);
    step.slow = Average::of(slot["momentum.slow"].data<float>(), slow_beta);
    step.shares = now.shares;
  };
  return {.name = "momentum", .start = start, .apply = apply, .describe = describe};
}

Stage orthogonalize(const std::vector<Quintic>& steps) {
  const auto apply = [steps](Slot&, Update& update) {
    const Tensor direction = update.rewrite_direction();
    iterate(update.direction, direction, steps, update.precision);
  };
  const auto describe = [steps](const Slot&, Update& update, FusedStep& step) {
    step.steps = steps;
    step.precision = update.precision;
  };
  return {.name = "orthogonalize",
          .apply = apply,
          .products = 2 * static_cast<int>(steps.size()),
          .describe = describe};
}

Stage shape_scale(ShapeScale rule, double rms) {
  const auto apply = [=](const Slot& slot, Update& update) {
    update.scale *= shape_factor(rule, slot.weight.size(1), slot.weight.size(2), rms);
  };
  const auto describe = [=](const Slot& slot, Update& update, FusedStep&) { apply(slot, update); };
  return {.name = "shape_scale", .apply = apply, .describe = describe};
}

Stage scale_step(double factor, const std::string& name_ending) {
  const auto apply = [=](Slot& slot, Update& update) {
    if (slot.name.ends_with(name_ending)) update.scale *= factor;
  };
  return {.name = "scale_step", .apply = apply};
}

Stage descend() {
  const auto apply = [](Slot& slot, Update& update) {
    combine(slot.weight, 1, slot.weight, -update.rate * update.scale, update.direction);
  };
  const auto describe = [](const Slot&, Update& update, FusedStep& step) {
    step.rate = update.rate * update.scale;
  };
  return {.name = "descend", .apply = apply, .describe = describe};
}

}  // namespace stages
}  // namespace gyre::optim
