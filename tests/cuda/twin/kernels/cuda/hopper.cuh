#pragma once

#include "kernels/cuda/boxes.hpp"
#include "kernels/cuda/ptx.cuh"

// Found before the real kernels/cuda/hopper.cuh, which documents these.

namespace gyre::twin {
void wgmma(float (&sums)[128], std::uint64_t a, std::uint64_t b, bool a_transposed, bool b_transposed);
/// What only has to be reached by a whole warpgroup, on an H100.
void meet_warpgroup(const char* instruction);
}  // namespace gyre::twin

namespace gyre::kernels::cuda {

constexpr bool has_hopper_code = true;
constexpr bool is_hopper_target = true;

struct PhaseBarrier {
  std::uint64_t state;
};

void start_barrier(PhaseBarrier* barrier, int arrivals);
void arrive_expecting(PhaseBarrier* barrier, int bytes);
inline void arrive(PhaseBarrier* barrier) { arrive_expecting(barrier, 0); }
void wait_for_phase(PhaseBarrier* barrier, int parity);

inline void fence_shared() {}
void copy_box(void* shared, const TensorMap& map, int matrix, int row, int col, PhaseBarrier* barrier);

template <int count>
void keep_registers() {
  twin::meet_warpgroup("setmaxnreg");
}
template <int count>
void take_registers() {
  twin::meet_warpgroup("setmaxnreg");
}

using GroupSums = float[128];

inline void begin_products(GroupSums& /*sums*/) { twin::meet_warpgroup("wgmma.fence"); }

template <bool a_transposed, bool b_transposed>
void wgmma_64x256x16(GroupSums& sums, std::uint64_t a, std::uint64_t b) {
  twin::wgmma(sums, a, b, a_transposed, b_transposed);
}

inline void commit_products() { twin::commit(twin::Queue::products); }

template <int pending>
void wait_for_products(GroupSums& /*sums*/) {
  twin::complete(twin::Queue::products, pending);
  sync_warp();
}

}  // namespace gyre::kernels::cuda
