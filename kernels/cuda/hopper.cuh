#pragma once

#include "kernels/cuda/boxes.hpp"
#include "kernels/cuda/ptx.cuh"

// The instructions that only sm_90a has. tests/cuda/twin has a header of this name too.

namespace gyre::kernels::cuda {

/// Whether this binary has code for sm_90a. An H100 also runs older code, in which these are missing.
#ifdef GYRE_SM_90A
constexpr bool has_hopper_code = true;
#else
constexpr bool has_hopper_code = false;
#endif

/// Whether that code is being compiled now.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool is_hopper_target = true;
#else
constexpr bool is_hopper_target = false;
#endif

/// An mbarrier, in shared memory. A phase ends when all its arrivals, and the bytes that they announced, are
/// in.
struct PhaseBarrier {
  std::uint64_t state;
};

/// A block's barrier then makes it ready for other threads and for copies.
__device__ __forceinline__ void start_barrier(PhaseBarrier* barrier, int arrivals) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], %1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(barrier)),
      "r"(arrivals)
      : "memory");
}

__device__ __forceinline__ void arrive(PhaseBarrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ __forceinline__ void arrive_expecting(PhaseBarrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

/// Waits while the phase under way has this parity. The first has parity 0.
__device__ __forceinline__ void wait_for_phase(PhaseBarrier* barrier, int parity) {
  asm volatile(
      "{\n"
      ".reg .pred ended;\n"
      "again:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n"
      "}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Orders this thread's ordinary accesses to shared memory before those of box copies and warpgroup products.
__device__ __forceinline__ void fence_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Starts to copy the box with this first element to shared memory that is aligned to 1024 bytes. The map lies
/// in the kernel's argument. All of the box's bytes count towards the barrier's phase.
__device__ __forceinline__ void copy_box(void* shared, const TensorMap& map, int matrix, int row, int col,
                                         PhaseBarrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], "
      "[%2];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(col), "r"(row), "r"(matrix)
      : "memory");
}

// All 128 threads of a warpgroup take part in the rest.

/// Sets each thread's registers. A warpgroup that takes more waits until others of its block have given them
/// up.
template <int count>
__device__ __forceinline__ void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// Of 64×256 sums. Warp w has rows 16w to 16w + 15, as 32 SumFragments side by side.
using GroupSums = float[128];

/// Keeps the compiler from moving its own uses of the sums across this point.
__device__ __forceinline__ void pin(GroupSums& sums) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

/// Comes before a run of products.
__device__ __forceinline__ void begin_products(GroupSums& sums) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define GYRE_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define GYRE_16(i) GYRE_4(i), GYRE_4((i) + 4), GYRE_4((i) + 8), GYRE_4((i) + 12)
#define GYRE_64(i) GYRE_16(i), GYRE_16((i) + 16), GYRE_16((i) + 32), GYRE_16((i) + 48)

/// Starts sums += 64×16 a · 16×256 b, from descriptors of bf16 in shared memory. An operand counts as
/// transposed unless it is contiguous along the depth.
template <bool a_transposed, bool b_transposed>
__device__ __forceinline__ void wgmma_64x256x16(GroupSums& sums, std::uint64_t a, std::uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
      "}, %128, %129, 1, 1, 1, %130, %131;"
      : GYRE_64(0), GYRE_64(64)
      : "l"(a), "l"(b), "n"(int{a_transposed}), "n"(int{b_transposed}));
}

#undef GYRE_64
#undef GYRE_16
#undef GYRE_4

/// Closes a group of products.
__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all of this warp's groups but the latest `pending`. Their operands are then free, and with none
/// pending the sums may be read.
template <int pending>
__device__ __forceinline__ void wait_for_products(GroupSums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
  pin(sums);
}

}  // namespace gyre::kernels::cuda
