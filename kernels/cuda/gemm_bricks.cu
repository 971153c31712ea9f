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
  static constexpr int stage_size = 2 * bricks * brick_size<T>, shared_bytes = stages * stage_size * sizeof(T);

  /// The first row and column of a warp's bricks, in bricks.
  static constexpr int first_row(int warp) { return warp / (bricks / across) * down; }
  static constexpr int first_col(int warp) { return warp % (bricks / across) * across; }
};

// Each fits in the 99 KB of shared memory that a consumer card gives a block.
template <class T>
using Small = Tiling<T, 2, 1, 1, 12 / sizeof(T)>;
template <class T>
using Large = std::conditional_t<sizeof(T) == 2, Tiling<T, 4, 2, 2, 4>, Tiling<T, 4, 2, 1, 2>>;

template <class Tiles>
struct TileParams {
  Gemm op;
  Factor a, b;
  Tiles::Order order;
  /// In bricks. Block y of the grid sums part y of the depth.
  int part_depth;
  /// If the depth has several parts, their sums wait here: [part][tile][warp].
  float* parked;
};

/// A thread's part in copying an operand's bricks of one tile, depth after depth: a run of 16 bytes from each.
template <class Tiles, Contiguous contiguous>
class BrickFeed {
  using T = Tiles::T;
  static constexpr bool along_depth = contiguous == Contiguous::depth;
  static constexpr int run = 16 / sizeof(T), runs_per_row = brick_side / run;
  /// The threads cover this many of a brick's planes at once.
  static constexpr int planes = Tiles::threads / (8 * runs_per_row);

 public:
  __device__ __forceinline__ BrickFeed(const View& view, int matrix, int outer, int depth)
      : stride_(view.row_stride),
        rows_left_(static_cast<int>(view.rows) - (along_depth ? outer : depth)),
        cols_left_(static_cast<int>(view.cols) - (along_depth ? depth : outer)) {
    source_ = static_cast<const T*>(view.data) + matrix * view.matrix_stride +
              (view.rows - rows_left_ + row() + plane()) * stride_ + (view.cols - cols_left_ + col());
  }

  __device__ __forceinline__ void fetch(T* bricks) {
    constexpr int side = Tiles::bricks * brick_side;
    T* target = in_brick(bricks, row(), col(), plane());
    const auto copy_all = [&](const auto& bytes_at) {
      unrolled<Tiles::bricks * 4 / planes>([&](int i) {
        const int brick = i % Tiles::bricks, later_plane = i / Tiles::bricks * planes;
        const int down = later_plane + (along_depth ? brick * brick_side : 0);
        const int along = along_depth ? 0 : brick * brick_side;
        copy_async(in_brick(target + brick * brick_size<T>, 0, 0, later_plane),
                   source_ + down * stride_ + along, bytes_at(row() + plane() + down, col() + along));
      });
    };
    if (rows_left_ >= (along_depth ? side : brick_side) && cols_left_ >= (along_depth ? brick_side : side)) {
      copy_all([](int, int) { return 16; });
    } else {
      copy_all(
          [&](int i, int j) { return i < rows_left_ ? std::clamp(cols_left_ - j, 0, +run) * sizeof(T) : 0; });
    }
    source_ += along_depth ? brick_side : brick_side * stride_;
    (along_depth ? cols_left_ : rows_left_) -= brick_side;
  }

 private:
  __device__ static int plane() { return threadIdx.x / (8 * runs_per_row); }
  __device__ static int row() { return threadIdx.x / runs_per_row % 8 * 4; }
  __device__ static int col() { return threadIdx.x % runs_per_row * run; }

  const T* source_;
  Index stride_;
  int rows_left_, cols_left_;
};

template <class Tiles, Contiguous left, Contiguous right>
__device__ __forceinline__ void sum_tile(Patch (&sums)[Tiles::down][Tiles::across], const TileParams<Tiles>& p,
                                         const Corner& tile) {
  using T = Tiles::T;
  constexpr int right_offset = Tiles::bricks * brick_size<T>, ahead = Tiles::stages - 1;
  const int first = blockIdx.y * p.part_depth;
  const int steps = std::min<int>(p.part_depth, ceil_div(p.op.a.cols, brick_side) - first);
  BrickFeed<Tiles, left> a(p.a.view, tile.matrix, tile.row, first * brick_side);
  BrickFeed<Tiles, right> b(p.b.view, tile.matrix, tile.col, first * brick_side);
  const auto stage = [](unsigned step) {
    return shared_memory<T>() + step % Tiles::stages * Tiles::stage_size;
  };
  const auto fetch = [&](int step) {
    if (step < steps) {
      a.fetch(stage(step));
      b.fetch(stage(step) + right_offset);
    }
    commit_copies();
  };

#pragma unroll 1
  for (int step = 0; step < ahead; ++step) fetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    // Past the barrier this step's stage is full, and the last step's is free.
    wait_for_copies<ahead - 1>();
    sync_block();
    fetch(step + ahead);
    multiply_bricks<left, right>(sums, stage(step) + Tiles::first_row(warp_index()) * brick_size<T>,
                                 stage(step) + right_offset + Tiles::first_col(warp_index()) * brick_size<T>);
  }
}

/// Of this lane's patch, in a warp's brick (m, n).
template <class Tiles>
__device__ __forceinline__ Corner patch_corner(const Corner& tile, int warp, int m = 0, int n = 0) {
  return {tile.matrix, tile.row + (Tiles::first_row(warp) + m) * brick_side + patch_row(),
          tile.col + (Tiles::first_col(warp) + n) * brick_side + patch_col()};
}

template <class Tiles>
__device__ __forceinline__ void gemm_kernel(const TileParams<Tiles>& p) {
  constexpr int across = Tiles::across, patches = Tiles::down * across;
  const Corner tile = p.order.corner(blockIdx.x);
  Patch sums[Tiles::down][across] = {};
  with_layouts(p.a.contiguous, p.b.contiguous,
               [&]<Contiguous left, Contiguous right>() { sum_tile<Tiles, left, right>(sums, p, tile); });

  if (patches == 1 && p.parked != nullptr) {
    const Index slot = (blockIdx.y * p.order.count() + blockIdx.x) * Tiles::warps + warp_index();
    return park_patch(p.parked, slot, sums[0][0]);
  }
  if (patches == 1) return finish(p.op, patch_corner<Tiles>(tile, warp_index()), sums[0][0]);

  // Several patches wait where the ring was, which frees the registers for one copy of the epilogue.
  static_assert(Tiles::warps * patches * warp_patch_bytes <= Tiles::shared_bytes);
  float* slots = shared_memory<float>();
  sync_block();
  unrolled<patches>(
      [&](int i) { park_patch(slots, warp_index() * patches + i, sums[i / across][i % across]); });
#pragma unroll 1
  for (int i = 0; i < patches; ++i) {
    finish(p.op, patch_corner<Tiles>(tile, warp_index(), i / across, i % across),
           parked_patch(slots, warp_index() * patches + i));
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
__device__ __forceinline__ void gather_parts_kernel(const GatherParams& p) {
  Patch sums{};
  for (int part = warp_index(); part < p.parts; part += gather_warps) {
    sums = sums + parked_patch(p.parked, Index{part} * gridDim.x + blockIdx.x);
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
