#pragma once

#include "optim/svd.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::test {

inline constexpr Index hostile_kinds = 6;

/// Gradients that try to carry each of a parameter's heads past a cap, one kind after another.
inline void draw_hostile_gradient(const Parameter& parameter, Index kind) {
  const Tensor weight = parameter.value.to(Device::cpu).reshape(parameter.per_head().shape());
  Tensor gradient = Random(kind).fork(parameter.name).normal(weight.shape());
  for (Index i = 0; i < weight.size(0); ++i) {
    const Tensor matrix = weight[i];
    switch (kind % hostile_kinds) {
      case 0: gradient[i].copy_from(times(-1, matrix)); break;  // Along all the singular vectors.
      case 1:                                                   // Along the top ones.
        gradient[i].copy_from(
            mixed(-1, matrix, 1, optim::clip_spectrum(matrix, 0.999 * optim::singular_values(matrix)[0][0])));
        break;
      case 2: optim::fill(gradient[i], 1); break;                               // Of rank one.
      case 3: optim::fill(gradient[i].slice(1, matrix.size(0) - 1), 0); break;  // In one neuron.
      case 4: gradient[i].copy_from(times(1e18, gradient[i])); break;
      default: break;
    }
  }
  parameter.gradient.copy_from(gradient.reshape(parameter.gradient.shape()));
}

/// The largest spectral norm of a head, by an SVD in f64.
inline double largest_norm(const Parameter& parameter) {
  double largest = 0;
  for (const auto& sigma : optim::singular_values(parameter.value.reshape(parameter.per_head().shape())))
    largest = std::max(largest, sigma.front());
  return largest;
}

/// The cap holds after every step, with no allowance, and the weights come near it.
inline void expect_cap_holds(const std::vector<Parameter>& parameters, const optim::Settings& settings,
                             DType precision, Index steps_per_kind) {
  optim::Optimizer optimizer = started(parameters, settings, {precision});
  std::vector<double> peaks(parameters.size());
  for (Index step = 0; step < hostile_kinds * steps_per_kind; ++step) {
    for (const Parameter& parameter : parameters) draw_hostile_gradient(parameter, step / steps_per_kind);
    optimizer.step();
    for (std::size_t i = 0; i < peaks.size(); ++i) peaks[i] = std::max(peaks[i], largest_norm(parameters[i]));
  }
  EXPECT_THAT(peaks, testing::Each(testing::AllOf(testing::Le(settings.cap), testing::Gt(0.8 * settings.cap))))
      << settings.optimizer << " at rate " << settings.lr << " in " << name_of(precision);
}

}  // namespace gyre::test
