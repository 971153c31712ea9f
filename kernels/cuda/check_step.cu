#include <algorithm>
#include <limits>

#include "core/memory.hpp"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"

// Two launches for all the gradients. Squares are summed in f64, which no f32 overflows or underflows.

namespace gyre::kernels::cuda {
namespace {

constexpr int threads = 256;
constexpr int tensors_per_launch = 160;
constexpr Index least_per_block = 4096;
constexpr Index most_blocks_per_tensor = 256;

struct PartialSum {
  double squares;
  int tensor;
};

struct SquaresParams {
  struct Gradient {
    const float* data;
    Index size;
    /// It has the blocks from the previous gradient's end to this one.
    int end_block;
  };
  /// One for each block.
  PartialSum* sums;
  int first_tensor;
  Gradient gradients[tensors_per_launch];
};

__device__ void squares_kernel(const SquaresParams& p) {
  const int block = static_cast<int>(blockIdx.x);
  int tensor = 0, first_block = 0;
  while (p.gradients[tensor].end_block <= block) first_block = p.gradients[tensor++].end_block;
  const SquaresParams::Gradient gradient = p.gradients[tensor];

  const Index first = Index{block - first_block} * threads + thread_index();
  const Index stride = Index{gradient.end_block - first_block} * threads;
  const Index quads =
      reinterpret_cast<std::uintptr_t>(gradient.data) % sizeof(Quad) == 0 ? gradient.size / 4 : 0;
  double squares = 0;
#pragma unroll 4
  for (Index i = first; i < quads; i += stride) {
    const Quad quad = aligned<Quad>(gradient.data + 4 * i);
    for (const double x : quad.values) squares += x * x;
  }
  for (Index i = 4 * quads + first; i < gradient.size; i += stride) {
    squares += double{gradient.data[i]} * gradient.data[i];
  }
  squares = fold_block(squares, Sum(), shared_memory<double>());
  if (thread_index() == 0) p.sums[block] = {squares, p.first_tensor + tensor};
}

struct VerdictParams {
  Verdict* verdict;
  const PartialSum* sums;
  Index sum_count;
  const float* losses;
  Index loss_count;
  float clip;
  Index step;
};

constexpr int nobody = std::numeric_limits<int>::max();
constexpr double largest_f32 = std::numeric_limits<float>::max();

/// The first gradient whose norm is not finite in f32, for one thread to find when the total is not.
__device__ int first_culprit(const VerdictParams& p) {
  double squares = 0;
  for (Index i = 0; i < p.sum_count; ++i) {
    if (i > 0 && p.sums[i].tensor != p.sums[i - 1].tensor) squares = 0;
    squares += p.sums[i].squares;
    if (!(sqrt(squares) <= largest_f32)) return p.sums[i].tensor;
  }
  return nobody;
}

__device__ void verdict_kernel(const VerdictParams& p) {
  double squares = 0, losses = 0;
  for (Index i = thread_index(); i < p.sum_count; i += threads) squares += p.sums[i].squares;
  for (Index i = thread_index(); i < p.loss_count; i += threads) losses += p.losses[i];
  const double norm = sqrt(fold_block(squares, Sum(), shared_memory<double>()));
  losses = fold_block(losses, Sum(), shared_memory<double>());

  Verdict& verdict = *p.verdict;
  if (thread_index() != 0 || verdict.halted != 0) return;
  const bool is_loss_finite = fabs(losses) < INFINITY;
  const int culprit = !is_loss_finite ? Verdict::the_loss : norm <= largest_f32 ? nobody : first_culprit(p);
  if (culprit != nobody) {
    verdict.halted = 1;
    verdict.culprit = culprit;
    verdict.halted_step = p.step;
    return;
  }
  verdict.gradient_norm = norm;
  verdict.clip_factor = p.clip > 0 && norm > p.clip ? static_cast<float>(p.clip / norm) : 1;
}

Index blocks_for(const View& gradient) {
  return std::clamp<Index>(gradient.size() / least_per_block, 1, most_blocks_per_tensor);
}

}  // namespace

void check_step(const CheckStep& op) {
  constexpr int shared_bytes = threads / warp_size * sizeof(double);
  Index all_blocks = 0;
  for (const View& gradient : op.gradients) all_blocks += blocks_for(gradient);
  const Block scratch(all_blocks * Index{sizeof(PartialSum)}, Device::cuda);

  PartialSum* sums = scratch.data<PartialSum>();
  for (int first = 0; first < std::ssize(op.gradients); first += tensors_per_launch) {
    SquaresParams params{sums, first};
    int blocks = 0;
    for (int i = 0; i < tensors_per_launch && first + i < std::ssize(op.gradients); ++i) {
      const View& gradient = op.gradients[first + i];
      blocks += static_cast<int>(blocks_for(gradient));
      params.gradients[i] = {static_cast<const float*>(gradient.data), gradient.size(), blocks};
    }
    launch<squares_kernel, threads>({{blocks}, threads, shared_bytes}, params);
    sums += blocks;
  }
  launch<verdict_kernel, threads>(
      {{1}, threads, shared_bytes},
      VerdictParams{op.verdict, scratch.data<PartialSum>(), all_blocks,
                    static_cast<const float*>(op.losses.data), op.losses.size(), op.clip, op.step});
}

}  // namespace gyre::kernels::cuda
