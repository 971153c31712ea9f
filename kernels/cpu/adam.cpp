#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

/// Updates the averages with factor·gradient, and calls take(offset, extent, direction) for each vector.
void for_each_direction(const Adam& op, float factor, const auto& take) {
  const auto constant = [](double value) { return splat(static_cast<float>(value)); };
  const Vec beta1 = constant(op.beta1), rest1 = constant(1 - op.beta1);
  const Vec beta2 = constant(op.beta2), rest2 = constant(1 - op.beta2);
  const Vec correction1 = constant(1 / (1 - std::pow(op.beta1, static_cast<double>(op.step))));
  const Vec correction2 = constant(1 / (1 - std::pow(op.beta2, static_cast<double>(op.step))));
  parallel_ranges(op.size, streaming_grain, [&](Index first, Index last) {
    for_each_vector(last - first, [&](Index offset, auto extent) {
      const Index i = first + offset;
      const Vec gradient = factor * load(op.gradient + i, extent);
      const Vec mean = beta1 * load(op.mean + i, extent) + rest1 * gradient;
      const Vec square = beta2 * load(op.square + i, extent) + rest2 * gradient * gradient;
      store(op.mean + i, mean, extent);
      store(op.square + i, square, extent);
      take(i, extent, correction1 * mean / (sqrt(correction2 * square) + op.epsilon));
    });
  });
}

}  // namespace

void adam(const Adam& op) {
  for_each_direction(op, 1,
                     [&](Index i, auto extent, Vec direction) { store(op.direction + i, direction, extent); });
}

void adam_step(const FusedStep& step) {
  Adam op = step.adam;
  op.gradient = step.gradient;
  op.size = step.weight.size();
  float* weight = step.weight.at<float>(0, 0);
  const float factor = step.gradient_factor != nullptr ? *step.gradient_factor : 1;
  for_each_direction(
      op, factor, [weight, keep = step.keep, rate = step.rate](Index i, auto extent, Vec direction) {
        store(weight + i, (keep != 0 ? keep * load(weight + i, extent) : Vec{}) - rate * direction, extent);
      });
}

}  // namespace gyre::kernels::GYRE_ISA
