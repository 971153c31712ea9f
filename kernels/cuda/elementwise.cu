#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/fragments.cuh"
#include "kernels/cuda/launch.cuh"

namespace gyre::kernels::cuda {
namespace {

constexpr int threads = 256;

struct AdamParams {
  Adam op;
  float keep_mean, keep_square, mean_rate, square_rate, mean_correction, square_correction;
};

__device__ void adam_kernel(const AdamParams& p) {
  const Index i = Index{blockIdx.x} * threads + thread_index();
  if (i >= p.op.size) return;
  const float gradient = p.op.gradient[i];
  const float mean = p.op.mean[i] = p.keep_mean * p.op.mean[i] + p.mean_rate * gradient;
  const float square = p.op.square[i] = p.keep_square * p.op.square[i] + p.square_rate * gradient * gradient;
  p.op.direction[i] = mean * p.mean_correction / (sqrtf(square * p.square_correction) + p.op.epsilon);
}

}  // namespace

void adam(const Adam& op) {
  const auto narrow = [](double x) { return static_cast<float>(x); };
  launch<adam_kernel, threads>(
      {{ceil_div(op.size, threads)}, threads},
      AdamParams{op, narrow(op.beta1), narrow(op.beta2), narrow(1 - op.beta1), narrow(1 - op.beta2),
                 narrow(1 / (1 - std::pow(op.beta1, op.step))), narrow(1 / (1 - std::pow(op.beta2, op.step)))});
}

}  // namespace gyre::kernels::cuda
