#pragma once

#include "kernels/cuda/patch.cuh"
#include "kernels/fused_step.hpp"

// The two ends of a polar step, a patch at a time: from the gradient to what Newton-Schulz takes, and from what
// it gives to the weight.

namespace gyre::kernels::cuda {

/// A thread's patch in each of the buffers that are shaped as a step's weight, laid wide.
struct WeightPatch {
  const FusedStep& step;
  Corner corner;

  __device__ bool is_tall() const { return step.weight.rows > step.weight.cols; }

  __device__ __forceinline__ View view(const void* buffer) const {
    const View& weight = step.weight;
    return {const_cast<void*>(buffer), DType::f32, weight.count, weight.rows, weight.cols, weight.matrix_stride,
            weight.row_stride,         1};
  }

  __device__ __forceinline__ Patch load(const void* buffer) const {
    if (is_tall()) return load_rectangle<8, 4>(view(buffer), corner.transposed()).transposed();
    return load_rectangle(view(buffer), corner);
  }

  __device__ __forceinline__ void store(void* buffer, const Patch& patch) const {
    if (is_tall()) return store_rectangle(view(buffer), corner.transposed(), patch.transposed());
    store_rectangle(view(buffer), corner, patch);
  }

  __device__ __forceinline__ Patch gradient() const {
    return load(step.gradient) * (step.gradient_factor != nullptr ? *step.gradient_factor : 1);
  }

  __device__ __forceinline__ Patch updated(const Average& average, const Patch& sample) const {
    const Patch mean = load(average.mean) * average.keep + sample * average.rate;
    store(average.mean, mean);
    return mean;
  }

  /// Takes a direction through MONA and the momentum, where the step has them.
  __device__ __forceinline__ Patch averaged(Patch direction) const {
    if (const Average& mona = step.mona; mona.mean != nullptr) {
      const Patch earlier = load(mona.mean);
      store(mona.mean, earlier * mona.keep + direction * mona.rate);
      direction = direction * (1 + step.mona_share) + earlier * -step.mona_share;
    }
    if (step.momentum.mean == nullptr) return direction;
    const Patch ahead = direction * step.shares.own + updated(step.momentum, direction) * step.shares.momentum;
    if (step.slow.mean == nullptr) return ahead;
    return ahead + updated(step.slow, direction) * step.shares.slow;
  }

  __device__ __forceinline__ void descend(const Patch& direction) const {
    Patch weight = direction * -step.rate;
    if (step.keep != 0) weight = weight + load(step.weight.data) * step.keep;
    store(step.weight.data, weight);
  }
};

/// In f64, where no f32's square overflows or vanishes.
__device__ __forceinline__ double sum_of_squares(const Patch& patch) {
  double sum = 0;
  Patch::each([&](int i, int j) { sum += static_cast<double>(patch[i][j]) * patch[i][j]; });
  return sum;
}

/// 1/√‖X‖, or 0 for X = 0, from parts of ‖X‖². Unlike 1/‖X‖ it is always within f32's range. The whole warp
/// calls it.
__device__ __forceinline__ float root_of_inverse_norm(const double* parts, int count) {
  double squares = 0;
  for (int part = lane_index(); part < count; part += warp_size) squares += parts[part];
  squares = fold_lanes(squares, Sum{});
  return squares == 0 ? 0 : static_cast<float>(1 / sqrt(sqrt(squares)));
}

/// Whether a step's matrices are small enough for one block, or one cluster, to take each through all of it.
bool fits_on_chip(const FusedStep& step);
/// Any mix of steps that fit, in as few launches as the list allows: polar_on_chip.cu.
void polar_steps_on_chip(std::span<const FusedStep> steps);
/// Whether one more of Muon's steps, of any size, can join a batch that is not empty.
bool fits_in_batch(std::span<const FusedStep> batch, const FusedStep& step);
/// Such a batch, with one Gemm for each product: polar_tiled.cu.
void polar_steps_tiled(std::span<const FusedStep> batch);

}  // namespace gyre::kernels::cuda
