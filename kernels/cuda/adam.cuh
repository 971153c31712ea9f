#pragma once

#include <cmath>

#include "kernels/cuda/ptx.cuh"
#include "kernels/fused_step.hpp"

namespace gyre::kernels::cuda {

/// Moves element i of an average, and returns it.
__device__ __forceinline__ float moved(const Average& average, Index i, float sample) {
  return average.mean[i] = average.keep * average.mean[i] + average.rate * sample;
}

/// One step of Adam, with its constants worked out on the host.
struct AdamStep {
  Average mean, square;
  float mean_correction, square_correction, epsilon;

  static AdamStep of(const Adam& op) {
    const auto correction = [&](double beta) { return static_cast<float>(1 / (1 - std::pow(beta, op.step))); };
    return {Average::of(op.mean, op.beta1), Average::of(op.square, op.beta2), correction(op.beta1),
            correction(op.beta2), op.epsilon};
  }

  /// Moves element i of both averages.
  __device__ __forceinline__ float direction(Index i, float gradient) const {
    const float first = moved(mean, i, gradient), second = moved(square, i, gradient * gradient);
    return first * mean_correction / (sqrtf(second * square_correction) + epsilon);
  }
};

/// In as few launches as the list allows.
void adam_steps(std::span<const FusedStep> steps);

}  // namespace gyre::kernels::cuda
