#pragma once

#include <cmath>

#include "core/types.hpp"
#include "kernels/cuda/ptx.cuh"

// Who a thread is, and sums over threads. A sum's order is fixed, and every thread gets the same bits.

namespace gyre::kernels::cuda {

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
/// The same, in a way that shows the compiler that the lanes agree. The whole warp calls it.
__device__ __forceinline__ int uniform_warp_index() { return shuffle(warp_index(), 0); }

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Keeps a NaN.
struct Largest {
  __device__ float operator()(float a, float b) const { return a > b || a != a ? a : b; }
};

/// Over each run of `lanes` lanes, a power of two. The whole warp calls it.
template <class T, class Fold>
__device__ __forceinline__ T fold_lanes(T value, Fold fold, int lanes = warp_size) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = fold(value, shuffle_xor(value, distance));
  }
  return value;
}

/// Over the block, which all calls it. `scratch` is shared memory for one T per warp, and is free on return.
template <class T, class Fold>
__device__ __forceinline__ T fold_block(T value, Fold fold, T* scratch) {
  value = fold_lanes(value, fold);
  if (lane_index() == 0) scratch[warp_index()] = value;
  sync_block();
  value = scratch[0];
  for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp) value = fold(value, scratch[warp]);
  sync_block();
  return value;
}

}  // namespace gyre::kernels::cuda
