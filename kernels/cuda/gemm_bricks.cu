#include "core/memory.hpp"
#include "kernels/cuda/brick.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/launch.cuh"

// A block sums one tile of c, a brick of depth at a time. Asynchronous copies keep a ring of stages in shared
// memory filled ahead of the warps.

namespace gyre::kernels::cuda {
namespace {

/// A square tile, of which each warp sums `down` × `across` bricks.
template <class Element, int side_in_bricks, int warp_down, int warp_across, int ring>
struct Tiling {
  using T = Element;
  static constexpr int bricks = side_in_bricks, down = warp_down, across = warp_across, stages = ring;
  using Order = TileOrder<bricks * brick_side, bricks * brick_side>;
  static constexpr int warps = bricks * bricks / (down * across), threads = warps * warp_size;
  static constexpr int stage_size = 2 * bricks * brick_size, shared_bytes = stages * stage_size * sizeof(T);

  /// The first row and column of a warp's bricks, in bricks.
  static constexpr int first_row(int warp) { return warp / (bricks / across) * down; }
  static constexpr int first_col(int warp) { return warp % (bricks / across) * across; }
};

// Each fits in the 99 KB of shared memory that a consumer card gives a block.
template <class T>
using Small = Tiling<T, 2, 1, 1, 12 / sizeof(T)>;
template <class T>
using Large = std::conditional_t<sizeof(T) == 2, Tiling<T, 4, 2, 2, 4>, Tiling<T, 4, 2, 1, 3>>;

template <class Tiles>
struct TileParams {
  Gemm op;
  Factor a, b;
  typename Tiles::Order order;
  /// In bricks. Block y of the grid sums part y of the depth.
  int part_depth;
  /// If the depth has several parts, their sums wait here: [part][tile][warp].
  float* parked;
};

/// Starts to copy the bricks of an operand that lie side by side from `outer`, at one depth.
template <class Tiles, Contiguous contiguous, class T>
__device__ __forceinline__ void fetch_bricks(T* bricks, const View& view, int matrix, int outer, int depth) {
  constexpr int run = 16 / sizeof(T), runs_per_row = brick_side / run, runs_per_brick = brick_size / run;
  constexpr bool along_depth = contiguous == Contiguous::depth;
  const T* source = static_cast<const T*>(view.data) + matrix * view.matrix_stride;
  unrolled<runs_per_brick / Tiles::threads>([&](int pass) {
    const unsigned index = pass * Tiles::threads + threadIdx.x % Tiles::threads, line = index / runs_per_row;
    const int row_in_brick = line % 8 * 4 + line / 8, col_in_brick = index % runs_per_row * run;
    unrolled<Tiles::bricks>([&](int brick) {
      const int row = row_in_brick + (along_depth ? outer + brick * brick_side : depth);
      const int col = col_in_brick + (along_depth ? depth : outer + brick * brick_side);
      const int present = row < static_cast<int>(view.rows) ? static_cast<int>(view.cols) - col : 0;
      copy_async(bricks + brick * brick_size + brick_offset<T>(row_in_brick, col_in_brick),
                 source + row * view.row_stride + col, std::clamp(present, 0, +run) * sizeof(T));
    });
  });
}

template <class Tiles, Contiguous left, Contiguous right>
__device__ __forceinline__ void sum_tile(Patch (&sums)[Tiles::down][Tiles::across], const TileParams<Tiles>& p,
                                         const Corner& tile) {
  const int first = blockIdx.y * p.part_depth;
  const int steps = std::min<int>(p.part_depth, ceil_div(p.op.a.cols, brick_side) - first);
  const auto stage = [](unsigned step) {
    return shared_memory<typename Tiles::T>() + step % Tiles::stages * Tiles::stage_size;
  };
  constexpr int right_offset = Tiles::bricks * brick_size, ahead = Tiles::stages - 1;

#pragma unroll 1
  for (int step = -ahead; step < steps; ++step) {
    if (step >= 0) {
      // Past the barrier this step's stage is full, and the last step's is free.
      wait_for_copies<ahead - 1>();
      sync_block();
    }
    if (const int next = step + ahead; next < steps) {
      const int depth = (first + next) * brick_side;
      fetch_bricks<Tiles, left>(stage(next), p.a.view, tile.matrix, tile.row, depth);
      fetch_bricks<Tiles, right>(stage(next) + right_offset, p.b.view, tile.matrix, tile.col, depth);
    }
    commit_copies();
    if (step >= 0) {
      multiply_bricks<left, right>(sums, stage(step) + Tiles::first_row(warp_index()) * brick_size,
                                   stage(step) + right_offset + Tiles::first_col(warp_index()) * brick_size);
    }
  }
}

/// Of this lane's patch, in a warp's brick (m, n).
template <class Tiles>
__device__ __forceinline__ Corner patch_corner(const Corner& tile, int warp, int m = 0, int n = 0) {
  return {tile.matrix, tile.row + (Tiles::first_row(warp) + m) * brick_side + patch_row(),
          tile.col + (Tiles::first_col(warp) + n) * brick_side + patch_col()};
}

template <class Tiles>
__device__ void gemm_kernel(const TileParams<Tiles>& p) {
  constexpr int across = Tiles::across, patches = Tiles::down * across;
  const Corner tile = p.order.corner(blockIdx.x);
  Patch sums[Tiles::down][across] = {};
  with_layouts(p.a.contiguous, p.b.contiguous,
               [&]<Contiguous left, Contiguous right>() { sum_tile<Tiles, left, right>(sums, p, tile); });

  if (patches == 1 && p.parked != nullptr) {
    const Index slot = (blockIdx.y * p.order.count() + blockIdx.x) * Tiles::warps + warp_index();
    return park_patch(p.parked, slot, sums[0][0]);
  }
  // Patches move up one by one, so that one copy of the epilogue serves them all.
#pragma unroll 1
  for (int done = 0; done < patches; ++done) {
    finish(p.op, patch_corner<Tiles>(tile, warp_index(), done / across, done % across), sums[0][0]);
    unrolled<patches - 1>(
        [&](int i) { sums[i / across][i % across] = sums[(i + 1) / across][(i + 1) % across]; });
  }
}

/// Small tiles have the same shape in both precisions.
using Split = Small<float>;
constexpr int gather_warps = 8;

struct GatherParams {
  Gemm op;
  Split::Order order;
  int parts;
  const float* parked;
};

/// A block adds up the parts of one brick of c, in a fixed order.
__device__ void gather_parts_kernel(const GatherParams& p) {
  Patch sums{};
  for (int part = warp_index(); part < p.parts; part += gather_warps) {
    add_parked_patch(sums, p.parked, Index{part} * gridDim.x + blockIdx.x);
  }
  fold_patches(sums, gather_warps, shared_memory<float>());
  if (warp_index() > 0) return;
  finish(p.op, patch_corner<Split>(p.order.corner(blockIdx.x / Split::warps), blockIdx.x % Split::warps), sums);
}

template <class Tiles>
void launch_tiles(const Gemm& op, Index part_depth, Index parts = 1, float* parked = nullptr) {
  const typename Tiles::Order order(op);
  launch<gemm_kernel<Tiles>, Tiles::threads, 256 / Tiles::threads>(
      {{order.count(), parts}, Tiles::threads, Tiles::shared_bytes},
      TileParams<Tiles>{op, Factor::of(op.a), Factor::of(op.b.transposed()), order,
                        static_cast<int>(part_depth), parked});
}

/// Large tiles if there are enough for every multiprocessor. If even small ones would leave half of them idle,
/// as in a weight's gradient, the depth is split.
template <class T>
void multiply(const Gemm& op) {
  constexpr Index least_split_depth = 16, least_part_depth = 4;
  const Index multiprocessors = properties().multiprocessors, depth = ceil_div(op.a.cols, brick_side);
  const bool fills_large = std::min(op.c.rows, op.c.cols) > Split::bricks * brick_side;
  if (fills_large && typename Large<T>::Order(op).count() >= multiprocessors) {
    return launch_tiles<Large<T>>(op, depth);
  }
  const Split::Order order(op);
  if (2 * order.count() > multiprocessors || depth < least_split_depth)
    return launch_tiles<Small<T>>(op, depth);

  const Index part_depth = std::max(least_part_depth, ceil_div(depth, 2 * multiprocessors / order.count()));
  const Index parts = ceil_div(depth, part_depth), bricks = order.count() * Split::warps;
  const Block parked(parts * bricks * warp_patch_bytes, Device::cuda);
  launch_tiles<Small<T>>(op, part_depth, parts, parked.data<float>());
  launch<gather_parts_kernel, gather_warps * warp_size>(
      {{bricks}, gather_warps * warp_size, gather_warps * warp_patch_bytes},
      GatherParams{op, order, static_cast<int>(parts), parked.data<float>()});
}

}  // namespace

void multiply_by_bricks(const Gemm& op) {
  (op.precision == DType::bf16 ? multiply<BFloat16> : multiply<float>)(op);
}

}  // namespace gyre::kernels::cuda
