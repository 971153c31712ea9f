#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/math.cuh"
#include "kernels/cuda/rows.cuh"

// A block takes a row. Vocabularies are often odd, and rows then unaligned, so neighbouring threads take single
// neighbouring elements, many at a time.

namespace gyre::kernels::cuda {
namespace {

constexpr int max_threads = 1024, batch = 8;

template <class T>
__device__ void cross_entropy_kernel(const CrossEntropy& op) {
  const Index row = blockIdx.x;
  const T* const logits = static_cast<const T*>(op.logits.data) + row * op.logits.row_stride;
  const int classes = static_cast<int>(op.logits.cols), threads = static_cast<int>(blockDim.x);
  const int target = op.targets[row];
  const float target_logit = static_cast<float>(logits[target]);
  const float weight = op.scale * (op.weights != nullptr ? op.weights[row] : 1);

  float values[batch];
  const auto read = [&](int first) {
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      values[k] = first + k * threads < classes ? static_cast<float>(logits[first + k * threads]) : -infinity;
    }
  };
  const auto exp = [](float x) { return fast_exp2(x * log2_e); };

  // Each thread keeps Σ exp(logit − peak) for the peak that it has seen so far.
  float own_peak = std::numeric_limits<float>::lowest(), sum = 0;
  int first = thread_index();
  for (; first < classes; first += batch * threads) {
    read(first);
    const float earlier = own_peak;
#pragma unroll
    for (const float value : values) own_peak = fmaxf(own_peak, value);
    sum *= exp(earlier - own_peak);
#pragma unroll
    for (const float value : values) sum += exp(value - own_peak);
  }
  const float peak = fold_block(own_peak, Largest{}, shared_memory<float>());
  sum = fold_block(sum * exp(own_peak - peak), Sum{}, shared_memory<float>());
  if (thread_index() == 0) op.losses[row] = weight * (peak - target_logit + logf(sum));
  if (op.dlogits.data == nullptr) return;

  // Backwards, since the end of a long row is the likeliest to be in the cache still.
  const float scale = weight / sum;
  while ((first -= batch * threads) >= 0) {
    read(first);
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const int col = first + k * threads;
      const float gradient = scale * exp(values[k] - peak) - (col == target ? weight : 0);
      if (col < classes) store(op.dlogits, row * op.dlogits.row_stride + col, gradient);
    }
  }
}

}  // namespace

void cross_entropy(const CrossEntropy& op) {
  const int threads = std::max(threads_for(ceil_div(op.logits.cols, batch), max_threads), warp_size);
  const LaunchShape shape{{op.logits.rows}, threads, threads / warp_size * int{sizeof(float)}};
  if (op.logits.dtype == DType::f32) return launch<cross_entropy_kernel<float>, max_threads>(shape, op);
  launch<cross_entropy_kernel<BFloat16>, max_threads>(shape, op);
}

}  // namespace gyre::kernels::cuda
