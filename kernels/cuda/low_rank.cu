#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"

namespace gyre::kernels::cuda {
namespace {

constexpr int warps = 16, threads = warps * warp_size;

/// A block takes a matrix. It finishes a row together, and then each warp clears a later row of it.
__device__ void gram_schmidt_kernel(const GramSchmidt& op) {
  const View& x = op.rows;
  const auto row_at = [&](Index i) { return static_cast<float*>(x.data) + offset_of(x, blockIdx.x, i); };
  for (Index i = 0; i < x.rows; ++i) {
    float* row = row_at(i);
    float squares = 0;
    for (Index j = thread_index(); j < x.cols; j += threads) squares += row[j] * row[j];
    const float length = sqrtf(fold_block(squares, Sum(), shared_memory<float>()));
    for (Index j = thread_index(); j < x.cols; j += threads)
      row[j] = length < op.least_length ? 0 : row[j] / length;
    sync_block();
    for (Index next = i + 1 + warp_index(); next < x.rows; next += warps) {
      float* later = row_at(next);
      float products = 0;
      for (Index j = lane_index(); j < x.cols; j += warp_size) products += row[j] * later[j];
      const float overlap = fold_lanes(products, Sum());
      for (Index j = lane_index(); j < x.cols; j += warp_size) later[j] -= overlap * row[j];
    }
    sync_block();
  }
}

/// A warp counts the scores that come before one, and writes that one's column.
__device__ void top_choices_kernel(const TopChoices& op) {
  const View& out = op.out;
  const Index entry = Index{blockIdx.x} * warps + warp_index(), matrix = entry / out.cols, i = entry % out.cols;
  if (matrix >= out.count) return;
  const float* scores = op.scores + matrix * out.cols;
  int before = 0;
  for (Index j = lane_index(); j < out.cols; j += warp_size) {
    before += scores[j] > scores[i] || (scores[j] == scores[i] && j < i) ? 1 : 0;
  }
  const int place = fold_lanes(before, Sum());
  for (Index row = lane_index(); row < out.rows; row += warp_size) {
    store(out, offset_of(out, matrix, row, i), row == place ? 1 : 0);
  }
}

}  // namespace

void gram_schmidt(const GramSchmidt& op) {
  launch<gram_schmidt_kernel, threads>({{op.rows.count}, threads, warps * sizeof(float)}, op);
}

void top_choices(const TopChoices& op) {
  launch<top_choices_kernel, threads>({{ceil_div(op.out.count * op.out.cols, warps)}, threads}, op);
}

}  // namespace gyre::kernels::cuda
