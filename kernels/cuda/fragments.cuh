#pragma once

#include "kernels/cuda/threads.cuh"

// The tiles that a warp multiplies on tensor cores, spread over its lanes' registers. Each is made of 8×8
// blocks, of which lane l holds row l/4, columns 2(l%4) and 2(l%4) + 1.

namespace gyre::kernels::cuda {

/// 16 rows × 16 deep. The blocks: upper left, lower left, upper right, lower right.
struct LeftFragment {
  std::uint32_t words[4];
};

/// 16 deep × 16 columns, held as its transpose: the two blocks of columns 0 to 7, then those of 8 to 15.
struct RightFragment {
  std::uint32_t words[4];
};

/// 16 rows × 8 columns of f32: a pair in the upper block, then a pair in the lower.
struct SumFragment {
  float values[4];

  /// Where this lane's values[i] lies.
  __device__ static int row(int i) { return lane_index() / 4 + i / 2 * 8; }
  __device__ static int col(int i) { return lane_index() % 4 * 2 + i % 2; }
};

/// Adds a·b: its first 8 columns to `first`, and the others to `second`.
__device__ __forceinline__ void multiply_add(SumFragment& first, SumFragment& second, const LeftFragment& a,
                                             const RightFragment& b) {
  mma_16x8x16(first.values, a.words, b.words[0], b.words[1]);
  mma_16x8x16(second.values, a.words, b.words[2], b.words[3]);
}

/// Two neighbouring sums, rounded to bf16, as the left operand of a next product. No lane needs another's.
__device__ __forceinline__ LeftFragment as_left(const SumFragment& first, const SumFragment& second) {
  return {{pack_bf16(first.values[0], first.values[1]), pack_bf16(first.values[2], first.values[3]),
           pack_bf16(second.values[0], second.values[1]), pack_bf16(second.values[2], second.values[3])}};
}

/// A matrix in shared memory. Its rows are 16 bytes longer than `width` elements, which are a multiple of 32
/// bytes, so that any 8 neighbouring rows start in different banks.
template <class T, int width>
struct PaddedTile {
  static constexpr int stride = width + 16 / sizeof(T);
  static_assert(width * sizeof(T) % 32 == 0);

  T* data;

  static constexpr int bytes(int rows) { return rows * stride * sizeof(T); }
  __device__ T* at(int row, int col) const { return data + row * stride + col; }
};

/// Which index of an operand runs along the rows of its tile in shared memory.
enum class Contiguous : std::uint8_t {
  depth,  ///< The tile is [row][depth] for a left operand, and [column][depth] for a right one.
  outer,  ///< The tile is [depth][row], or [depth][column].
};

/// From any bf16 tile whose `at(row, col)` gives 16 aligned bytes when col is a multiple of 8.
template <Contiguous contiguous, class Tile>
__device__ __forceinline__ void load_blocks(std::uint32_t (&words)[4], const Tile& tile, int outer, int depth) {
  if constexpr (contiguous == Contiguous::depth) {
    load_matrices<false>(words, tile.at(outer + lane_index() % 8, depth));
  } else {
    load_matrices<true>(words, tile.at(depth + lane_index() % 8, outer));
  }
}

template <Contiguous contiguous, class Tile>
__device__ __forceinline__ LeftFragment load_left(const Tile& tile, int row, int depth) {
  LeftFragment fragment;
  load_blocks<contiguous>(fragment.words, tile, row + (lane_index() & 8), depth + lane_index() / 16 * 8);
  return fragment;
}

template <Contiguous contiguous, class Tile>
__device__ __forceinline__ RightFragment load_right(const Tile& tile, int col, int depth) {
  RightFragment fragment;
  load_blocks<contiguous>(fragment.words, tile, col + lane_index() / 16 * 8, depth + (lane_index() & 8));
  return fragment;
}

}  // namespace gyre::kernels::cuda
