#include "core/memory.hpp"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/launch.cuh"

// Products with nothing to wait for, on the fastest instruction that Gemm has for a precision.

namespace gyre::kernels::cuda {
namespace {

constexpr int threads = 256, chains = 8;

struct Params {
  int rounds;
  /// 0, which the compiler cannot know.
  std::uint32_t operand;
  float* totals;
};

__device__ __forceinline__ void spin_f32_kernel(const Params& p) {
  const auto x = static_cast<float>(p.operand);
  float sums[chains];
  unrolled<chains>([&](int i) { sums[i] = static_cast<float>(thread_index() + i); });
  for (int round = 0; round < p.rounds; ++round) {
    unrolled<16 * chains>([&](int i) { sums[i % chains] = sums[i % chains] * x + 1; });
  }
  unrolled<chains - 1>([&](int i) { sums[0] += sums[i + 1]; });
  p.totals[blockIdx.x * threads + threadIdx.x] = sums[0];
}

__device__ __forceinline__ void spin_warps_kernel(const Params& p) {
  const std::uint32_t a[4] = {p.operand, p.operand, p.operand, p.operand};
  float sums[chains][4];
  unrolled<4 * chains>([&](int i) { sums[i / 4][i % 4] = static_cast<float>(i); });
  for (int round = 0; round < p.rounds; ++round) {
    unrolled<chains>([&](int i) { mma_16x8x16(sums[i], a, p.operand, p.operand); });
  }
  unrolled<chains - 1>([&](int i) { sums[0][0] += sums[i + 1][0]; });
  p.totals[blockIdx.x * threads + threadIdx.x] = sums[0][0];
}

constexpr int operand_bytes = 4 * box_bytes;

__device__ __forceinline__ void spin_warpgroups_kernel(const Params& p) {
  if constexpr (is_hopper_target) {
    for (int i = thread_index(); i < operand_bytes / 4; i += threads)
      shared_memory<std::uint32_t>()[i] = p.operand;
    fence_shared();
    sync_block();
    const std::uint64_t boxes = box_descriptor(shared_address(shared_memory()), 0, false);
    GroupSums sums = {};
    for (int round = 0; round < p.rounds; ++round) {
      begin_products(sums);
      wgmma_64x256x16<false, false>(sums, boxes, boxes);
      commit_products();
      wait_for_products<1>(sums);
    }
    wait_for_products<0>(sums);
    p.totals[blockIdx.x * threads + threadIdx.x] = sums[0];
  }
}

template <auto kernel>
double spin(double terms_per_thread_and_round, int shared_bytes = 0) {
  // Cards with more multiprocessors have faster ones, and need more rounds to outlast the launch.
  const int blocks = properties().multiprocessors, rounds = 64 * blocks;
  const Block totals(Index{blocks} * threads * sizeof(float), Device::cuda);
  launch<kernel, threads>({{blocks}, threads, shared_bytes}, Params{rounds, 0, totals.data<float>()});
  return 2 * terms_per_thread_and_round * rounds * threads * blocks;
}

}  // namespace

double spin_multipliers(DType precision) {
  if (precision == DType::f32) return spin<spin_f32_kernel>(16 * chains);
  if (has_warpgroups()) return spin<spin_warpgroups_kernel>(64 * 256 * 16 / 128.0, operand_bytes);
  return spin<spin_warps_kernel>(chains * 16 * 8 * 16 / 32.0);
}

}  // namespace gyre::kernels::cuda
