#pragma once

#include <cstddef>
#include <cstdint>

// Everything that only nvcc understands, for sm_80 and later. tests/cuda/twin has a header of this name that
// does the same on the host, so kernels use nothing of CUDA but these, the thread indices and <cmath>.

namespace gyre::kernels::cuda {

constexpr int warp_size = 32;

template <auto kernel, class Params, int max_threads>
const void* handle_of() {
  return reinterpret_cast<const void*>(kernel);
}

/// The block's LaunchShape::shared_bytes, uninitialised.
template <class T = std::byte>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(1024) std::byte dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The memory at an address that is aligned for T, to be read or written in one instruction.
template <class T>
__device__ __forceinline__ T& aligned(void* pointer) {
  return *static_cast<T*>(pointer);
}
template <class T>
__device__ __forceinline__ const T& aligned(const void* pointer) {
  return *static_cast<const T*>(pointer);
}

// Aligned words to global memory, in one instruction. The compiler splits up plain stores when two branches end
// in stores of different widths.
__device__ __forceinline__ void store_words(void* global, std::uint32_t a, std::uint32_t b) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(global)), "r"(a), "r"(b)
               : "memory");
}
__device__ __forceinline__ void store_words(void* global, float a, float b, float c, float d) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)), "f"(a),
               "f"(b), "f"(c), "f"(d)
               : "memory");
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
/// Barrier 1 to 15, for `threads` threads in whole warps.
__device__ __forceinline__ void sync_group(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
/// For all threads of the cluster, from sm_90 on. What they wrote before it, anywhere, they all see after it.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  // A launch that had lost its cluster would pass the barrier block by block, and race.
  if (__clusterSizeInBlocks() == 1) __trap();
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
#else
  __trap();
#endif
}

// All 32 lanes take part in these.
template <class T>
__device__ __forceinline__ T shuffle(T value, int source_lane) {
  return __shfl_sync(~0U, value, source_lane);
}
template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0U, value, lane_mask);
}
/// Bit i is lane i's vote.
__device__ __forceinline__ std::uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }
/// The position of the lowest bit that is set.
__device__ __forceinline__ int lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// Starts to fill 16 aligned bytes of shared memory: `bytes` from 16-byte aligned global memory, then zeros.
__device__ __forceinline__ void copy_async(void* shared, const void* global, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(bytes)
               : "memory");
}
/// Closes a group of this thread's copies, which may be empty.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Waits for all of this thread's groups but the latest `pending`. Other threads need a barrier to see them.
template <int pending = 0>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// Four 8×8 matrices of 16-bit elements. Lane 8m + r points to row r of matrix m, in shared memory. Word m of
/// lane l receives row l/4, columns 2(l%4) and 2(l%4) + 1, of matrix m or of its transpose.
template <bool transposed = false>
__device__ __forceinline__ void load_matrices(std::uint32_t (&words)[4], const void* row) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// A warp's 16×8 sums += 16×16 a · 16×8 b, in bf16 on tensor cores. fragments.cuh gives the layouts.
__device__ __forceinline__ void mma_16x8x16(float (&sums)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                            std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Two values rounded to bf16, `low` being the one that comes first in memory.
__device__ __forceinline__ std::uint32_t pack_bf16(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ __forceinline__ float low_bf16(std::uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_bf16(std::uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000U); }

/// The low or the high elements of two pairs, as a pair.
template <bool high>
__device__ __forceinline__ std::uint32_t pair_of(std::uint32_t first, std::uint32_t second) {
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
}

/// 2ˣ within 2 ulp, and 0 where that is subnormal.
__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// 1/x within 1 ulp, with subnormals taken as 0.
__device__ __forceinline__ float fast_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

}  // namespace gyre::kernels::cuda
