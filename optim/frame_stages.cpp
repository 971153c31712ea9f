#include <algorithm>
#include <array>
#include <cmath>

#include "optim/stages.hpp"
#include "optim/svd.hpp"

// docs/optimizers.md derives the constants here.

namespace gyre::optim::stages {
namespace {

/// Twice X ← 1.5X − 0.5XXᵀX, which never leaves a singular value above 1 if none was above 2.
constexpr std::array<Quintic, 2> two_rounds{{{1.5, -0.5, 0}, {1.5, -0.5, 0}}};

/// Up to this η·peak, two rounds alone bring ‖QQᵀ − I‖ under 1e-4.
constexpr double short_step = 0.25;

/// What rounding leaves of D outside the tangent space shrinks Q − ηD in proportion to η. Up to these rates,
/// that cannot halve a singular value. The second already turns Q by a right angle, so higher rates act as it
/// does.
constexpr float highest_bf16_rate = 1;
constexpr float highest_rate = 1000;

/// One scale per row of a wide matrix and per column of a tall one, shaped to broadcast over it.
Shape scales_shape(const Tensor& weight) {
  return weight.shape().with(weight.size(1) > weight.size(2) ? 1 : 2, 1);
}

kernels::View wide(const Tensor& matrices) { return kernels::as_matrices(matrices).wide(); }

void compose(const Slot& slot) { multiply(slot.weight, slot["frame.basis"], slot["frame.scales"]); }

DType tangent_precision(const Update& update) {
  return update.rate <= highest_bf16_rate ? update.precision : DType::f32;
}

float turn_of(const Update& update) { return std::min(update.rate * update.scale, highest_rate); }

/// How often a long step takes two rounds before its last two. From X/‖X‖_F no singular value is above 1, and
/// `least` follows a bound on the smallest up to it.
int long_rounds(const Slot& slot, float turn, double peak) {
  if (turn * peak <= short_step) return 0;
  int rounds = 0;
  for (double least = 0.5 / (std::sqrt(wide(slot.weight).rows) * (1 + 2 * peak * turn)); least < 0.99;
       ++rounds) {
    least = apply_steps(two_rounds, least);
  }
  return rounds;
}

}  // namespace

using kernels::FusedStep;

Stage split_frame(const ScaleOptions& options) {
  const auto start = [](Slot& slot) {
    slot.add("frame.basis", slot.weight.shape());
    slot.add("frame.scales", scales_shape(slot.weight));
  };
  const auto project = [=](Slot& slot) {
    slot["frame.basis"].copy_from(exact_polar(slot.weight, NullSpace::complete));
    norm(slot["frame.scales"], slot.weight);
    clamp(slot["frame.scales"], options.floor, options.cap);
    compose(slot);
  };
  const auto apply = [](Slot& slot, Update& update) {
    const Tensor gradient = update.rewrite_direction();
    update.scale_gradient = slot["frame.scales"].empty_like();
    dot(update.scale_gradient, gradient, slot["frame.basis"]);
    multiply(update.direction, gradient, slot["frame.scales"]);
  };
  const auto describe = [](const Slot& slot, Update&, FusedStep& step) {
    step.frame.basis = slot["frame.basis"].data<float>();
    step.frame.scales = slot["frame.scales"].data<float>();
  };
  return {.name = "frame", .start = start, .project = project, .apply = apply, .describe = describe};
}

Stage tangent() {
  const auto apply = [](Slot& slot, Update& update) {
    const Tensor direction = update.rewrite_direction();
    const kernels::View d = wide(direction), q = wide(slot["frame.basis"]);
    const Tensor squares = direction.empty_like({2, q.count, q.rows, q.rows}, DType::f32);
    const kernels::View overlap = kernels::as_matrices(squares[0]), stretch = kernels::as_matrices(squares[1]);
    const DType precision = tangent_precision(update);

    const kernels::Backend& backend = kernels::on(direction);
    backend.gemm({.c = overlap, .a = d, .b = q.transposed(), .precision = precision});
    backend.map({.op = kernels::MapOp::combine, .out = stretch, .a = overlap, .b = overlap.transposed()});
    backend.gemm({.c = wide(update.direction),
                  .a = stretch,
                  .b = q,
                  .precision = precision,
                  .alpha = -0.5F,
                  .addend = d});
  };
  const auto describe = [](const Slot&, Update& update, FusedStep& step) {
    step.frame.tangent_precision = tangent_precision(update);
  };
  return {.name = "tangent", .apply = apply, .products = 2, .describe = describe};
}

Stage retract(double peak) {
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor& basis = slot["frame.basis"];
    combine(basis, 1, basis, -turn_of(update), update.direction);
    const int rounds = long_rounds(slot, turn_of(update), peak);
    for (int round = 0; round < rounds; ++round)
      iterate(basis, basis, two_rounds, DType::f32, /*normalize=*/round == 0);
    iterate(basis, basis, two_rounds, DType::f32, /*normalize=*/false);
  };
  const auto describe = [=](const Slot& slot, Update& update, FusedStep& step) {
    step.frame.turn = turn_of(update);
    step.frame.retraction = two_rounds;
    step.frame.long_rounds = long_rounds(slot, turn_of(update), peak);
  };
  return {.name = "retract", .apply = apply, .products = 3, .describe = describe};
}

Stage step_scales(const ScaleOptions& options) {
  const auto start = [](Slot& slot) {
    slot.add("scales.mean", scales_shape(slot.weight));
    slot.add("scales.square", scales_shape(slot.weight));
  };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor& scales = slot["frame.scales"];
    const Tensor direction = scales.empty_like();
    const float rate = options.rate * update.schedule_factor;
    adam_direction(direction, slot["scales.mean"], slot["scales.square"], update.scale_gradient, options.adam,
                   update.step);
    combine(scales, 1 - rate * options.decay, scales, -rate, direction);
    clamp(scales, options.floor, options.cap);
  };
  const auto describe = [=](const Slot& slot, Update& update, FusedStep& step) {
    step.adam = adam_averages(slot["scales.mean"], slot["scales.square"], options.adam, update.step);
    step.rate = options.rate * update.schedule_factor;
    step.keep = 1 - step.rate * options.decay;
    step.frame.floor = options.floor;
    step.frame.cap = options.cap;
  };
  return {.name = "scales", .start = start, .apply = apply, .describe = describe};
}

Stage compose_frame() {
  return {.name = "compose",
          .apply = [](Slot& slot, Update&) { compose(slot); },
          .describe = [](const Slot&, Update&, FusedStep&) {}};
}

}  // namespace gyre::optim::stages
