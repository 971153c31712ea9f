#pragma once

#include <span>
#include <type_traits>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/queue.hpp"

namespace gyre::kernels::cuda {

/// Where every kernel starts. A set `skip` turns it off from the GPU's side, in work that is already queued.
template <auto kernel, int max_threads, int resident_blocks, class Params>
__global__ void __launch_bounds__(max_threads, resident_blocks)
    entry(const __grid_constant__ Params params, const int* skip) {
  if (skip == nullptr || *skip == 0) kernel(params);
}

/// Queues `kernel`, a __device__ function of one const Params&. The compiler keeps to so few registers that
/// `resident_blocks` blocks of `max_threads` fit on a multiprocessor. An empty grid is no work.
template <auto kernel, int max_threads, int resident_blocks = 1, class Params>
void launch(const LaunchShape& shape, Params params) {
  static_assert(std::is_trivially_copyable_v<Params> && sizeof(Params) <= max_argument_bytes);
  static_assert(max_threads * resident_blocks <= 1536, "the most threads that every supported card holds");
  if (shape.blocks.x * shape.blocks.y * shape.blocks.z == 0) return;
#if __has_builtin(__builtin_clear_padding)
  // Stray bytes would make a graph update a node that has not changed. Structs with tables are left alone: for
  // a member that follows an array of padded structs, GCC 12 clears the wrong bytes.
  if constexpr (sizeof(Params) <= 1024) __builtin_clear_padding(&params);
#endif
  submit(handle_of<entry<kernel, max_threads, resident_blocks, Params>, Params, max_threads>(), shape,
         std::as_bytes(std::span(&params, 1)));
}

}  // namespace gyre::kernels::cuda
