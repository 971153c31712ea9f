#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/launch.cuh"

// One block on each multiprocessor takes tile after tile of 128×256. One of its threads has the copy engine
// fill a ring of stages, and two warpgroups each multiply 64 rows from them. The ring runs on from one tile to
// the next, so it fills while the epilogue runs.

namespace gyre::kernels::cuda {
namespace {

constexpr int group_threads = 128, consumers = 2, consumer_warps = consumers * group_threads / warp_size;
constexpr int threads = (1 + consumers) * group_threads;
constexpr int left_boxes = consumers, right_boxes = 4, stages = 4;
constexpr int tile_height = left_boxes * box_side, tile_width = right_boxes * box_side;
using Order = TileOrder<tile_height, tile_width>;

/// Part of a warp's sums, on their way to the epilogue. The padding keeps both sides from bank conflicts.
constexpr int strip_fragments = 8, strip_width = 8 * strip_fragments;
struct Strip {
  struct {
    float rows[16][8];
    float padding[4];
  } fragments[strip_fragments];
};

struct Shared {
  struct Stage {
    std::byte a[left_boxes][box_bytes], b[right_boxes][box_bytes];
  } ring[stages];
  Strip strips[consumer_warps];
  PhaseBarrier filled[stages], emptied[stages];
};

struct Params {
  TensorMap a, b;
  Gemm op;
  Contiguous left, right;
  Order order;
  /// In boxes.
  int depth;
};

/// Where a thread is in the ring.
struct Position {
  unsigned steps = 0;

  __device__ int stage() const { return steps % stages; }
  __device__ int parity() const { return steps / stages % 2; }
};

__device__ __forceinline__ void produce(const Params& p, Shared& shared) {
  Position position;
  for (int index = blockIdx.x; index < p.order.count(); index += gridDim.x) {
    const Corner tile = p.order.corner(index);
    for (int depth = 0; depth < p.depth * box_side; depth += box_side, ++position.steps) {
      Shared::Stage& stage = shared.ring[position.stage()];
      PhaseBarrier* filled = &shared.filled[position.stage()];
      const auto fetch = [&](void* box, const TensorMap& map, Index count, Contiguous contiguous, int outer) {
        const Corner first{count == 1 ? 0 : tile.matrix, outer, depth};
        const Corner stored = contiguous == Contiguous::depth ? first : first.transposed();
        copy_box(box, map, stored.matrix, stored.row, stored.col, filled);
      };
      // For the last lap's phase. On the first lap, that is no wait.
      wait_for_phase(&shared.emptied[position.stage()], position.parity() ^ 1);
      arrive_expecting(filled, sizeof stage);
      unrolled<left_boxes>(
          [&](int i) { fetch(stage.a[i], p.a, p.op.a.count, p.left, tile.row + i * box_side); });
      unrolled<right_boxes>(
          [&](int i) { fetch(stage.b[i], p.b, p.op.b.count, p.right, tile.col + i * box_side); });
    }
  }
}

/// One step's products run while the stage of the step before is handed back.
template <Contiguous left, Contiguous right>
__device__ __forceinline__ void sum_tile(GroupSums& sums, const Params& p, Shared& shared, int consumer,
                                         Position& position) {
  constexpr bool a_transposed = left == Contiguous::outer, b_transposed = right == Contiguous::outer;
  const auto release_last_stage = [&] {
    if (lane_index() == 0) arrive(&shared.emptied[Position{position.steps - 1}.stage()]);
  };
#pragma unroll 1
  for (int step = 0; step < p.depth; ++step, ++position.steps) {
    const Shared::Stage& stage = shared.ring[position.stage()];
    const std::uint32_t a = shared_address(stage.a[consumer]), b = shared_address(stage.b);
    wait_for_phase(&shared.filled[position.stage()], position.parity());
    begin_products(sums);
    unrolled<box_side / 16>([&](int i) {
      wgmma_64x256x16<a_transposed, b_transposed>(sums, box_descriptor(a, 16 * i, a_transposed),
                                                  box_descriptor(b, 16 * i, b_transposed));
    });
    commit_products();
    wait_for_products<1>(sums);
    if (step > 0) release_last_stage();
  }
  wait_for_products<0>(sums);
  release_last_stage();
}

/// Regroups one strip of a warp's sums: lane l gets the patch at row 4(l/8) and column 8(l%8).
__device__ __forceinline__ Patch patch_of_strip(const GroupSums& sums, int strip, Strip& buffer) {
  sync_warp();
  unrolled<tile_width / strip_width>([&](int candidate) {
    if (candidate != strip) return;
    unrolled<2 * strip_fragments>([&](int pair) {
      const int i = pair % 2 * 2, value = candidate * 4 * strip_fragments + 2 * pair;
      float* first = &buffer.fragments[pair / 2].rows[SumFragment::row(i)][SumFragment::col(i)];
      aligned<Pack<float, 2>>(first) = {{sums[value], sums[value + 1]}};
    });
  });
  sync_warp();
  const auto& rows = buffer.fragments[lane_index() % 8].rows;
  Patch patch;
  unrolled<4>([&](int i) { load_row(patch[i], [&](int j) { return &rows[lane_index() / 8 * 4 + i][j]; }); });
  return patch;
}

__device__ __forceinline__ void consume(const Params& p, Shared& shared, int warp) {
  Position position;
  for (int index = blockIdx.x; index < p.order.count(); index += gridDim.x) {
    GroupSums sums = {};
    with_layouts(p.left, p.right, [&]<Contiguous left, Contiguous right>() {
      sum_tile<left, right>(sums, p, shared, warp / 4, position);
    });
    const Corner tile = p.order.corner(index);
#pragma unroll 1
    for (int strip = 0; strip < tile_width / strip_width; ++strip) {
      const Corner corner{tile.matrix, tile.row + warp * 16 + lane_index() / 8 * 4,
                          tile.col + strip * strip_width + lane_index() % 8 * 8};
      finish(p.op, corner, patch_of_strip(sums, strip, shared.strips[warp]));
    }
  }
}

__device__ __forceinline__ void warpgroup_gemm_kernel(const Params& p) {
  if constexpr (is_hopper_target) {
    Shared& shared = *shared_memory<Shared>();
    if (thread_index() == 0) {
      for (PhaseBarrier& barrier : shared.filled) start_barrier(&barrier, 1);
      for (PhaseBarrier& barrier : shared.emptied) start_barrier(&barrier, consumer_warps);
      fence_shared();
    }
    sync_block();
    const int warp = uniform_warp_index() - group_threads / warp_size;
    // A block starts with 168 registers a thread, and 24 + 2·240 = 3·168.
    if (warp < 0) {
      keep_registers<24>();
      if (thread_index() == 0) produce(p, shared);
    } else {
      take_registers<240>();
      consume(p, shared, warp);
    }
  }
}

/// As a tensor map takes it, which wants a true stride even for one matrix.
View mappable(const View& operand) {
  View view = Factor::of(operand).view;
  if (view.count == 1) view.matrix_stride = view.rows * view.row_stride;
  return view;
}

bool can_map(const View& operand) {
  const View view = mappable(operand);
  return view.rows > 1 && view.row_stride >= view.cols && view.matrix_stride >= view.rows * view.row_stride;
}

}  // namespace

bool has_warpgroups() { return has_hopper_code && properties().capability == 90; }

/// A third of the multiprocessors at this kernel's pace do about as much as all of them on small tiles. A
/// shallow product is mostly epilogue, which this kernel does not hide.
bool suits_warpgroups(const Gemm& op) {
  return has_warpgroups() && op.precision == DType::bf16 && op.a.cols >= 4 * box_side &&
         op.c.rows > tile_height / 2 && op.c.cols > tile_width / 2 &&
         3 * Order(op).count() >= properties().multiprocessors && can_map(op.a) && can_map(op.b.transposed());
}

void multiply_by_warpgroups(const Gemm& op) {
  const View b = op.b.transposed();
  const Params params{tensor_map(mappable(op.a)),
                      tensor_map(mappable(b)),
                      op,
                      Factor::of(op.a).contiguous,
                      Factor::of(b).contiguous,
                      Order(op),
                      static_cast<int>(ceil_div(op.a.cols, box_side))};
  const Index blocks = std::min<Index>(params.order.count(), properties().multiprocessors);
  launch<warpgroup_gemm_kernel, threads>({{blocks}, threads, sizeof(Shared)}, params);
}

}  // namespace gyre::kernels::cuda
