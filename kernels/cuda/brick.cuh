#pragma once

#include "kernels/cuda/fragments.cuh"
#include "kernels/cuda/patch.cuh"

// A brick is 32×32 elements, and what a warp multiplies at a time: on tensor cores in bf16, by multiply-adds in
// f32. Lane l sums the patch at row 4(l/4) and column 8(l%4) of a brick of the product.
//
// Bricks are read with ordinary vector loads, so they may lie in shared or in global memory. Their elements are
// ordered so that no load below, along rows or down columns, meets a bank conflict.

namespace gyre::kernels::cuda {

constexpr int brick_side = 32;

/// In elements. A brick is four planes, of which plane p holds rows p, p + 4 and so on. Those of f32 are
/// padded.
constexpr int plane_size(Index element_bytes) { return element_bytes == sizeof(float) ? 8 * 36 : 8 * 32; }
constexpr int brick_bytes(Index element_bytes) { return 4 * plane_size(element_bytes) * element_bytes; }
template <class T>
constexpr int brick_size = 4 * plane_size(sizeof(T));

/// Element (row + down, col + along) of a brick. Row and col are multiples of 4, and a run of 16 bytes stays
/// together. The two small steps are apart so that they become constants in a load's address.
template <class T>
constexpr T* in_brick(T* brick, unsigned row, unsigned col, int down = 0, int along = 0) {
  T* plane = brick + down * plane_size(sizeof(T));
  if constexpr (sizeof(T) == sizeof(float)) {
    return plane + static_cast<int>(col * 9 + row) + along * 9;
  } else {
    return plane + static_cast<int>((row * 8 + col) ^ row / 8 * 16) + along;
  }
}

__device__ __forceinline__ int patch_row() { return lane_index() / 4 * 4; }
__device__ __forceinline__ int patch_col() { return lane_index() % 4 * 8; }

template <int cols, class T>
__device__ __forceinline__ Rectangle<4, cols> load_from_brick(const T* brick, int row, int col) {
  Rectangle<4, cols> result;
  unrolled<4>([&](int i) { load_row(result[i], [&](int j) { return in_brick(brick, row, col, i, j); }); });
  return result;
}

template <int cols, class T>
__device__ __forceinline__ void store_in_brick(T* brick, int row, int col, const Rectangle<4, cols>& source) {
  unrolled<4>([&](int i) { store_row(source[i], [&](int j) { return in_brick(brick, row, col, i, j); }); });
}

/// A lane's part of a bf16 brick: 4 rows of a left operand or columns of a right one, each 8 deep in pairs.
/// Tensor cores number these differently, which only permutes the terms of each sum, and the sums.
struct BrickFragment {
  Pack<std::uint32_t, 4> pairs[4];
};

template <Contiguous contiguous>
__device__ __forceinline__ BrickFragment load_fragment(const BFloat16* brick) {
  const int outer = patch_row(), depth = patch_col();
  BrickFragment fragment;
  unrolled<4>([&](int i) {
    if constexpr (contiguous == Contiguous::depth) {
      fragment.pairs[i] = aligned<Pack<std::uint32_t, 4>>(in_brick(brick, outer, depth, i));
    } else {
      const auto even = aligned<Pack<std::uint32_t, 2>>(in_brick(brick, depth + i / 2 * 4, outer, i % 2 * 2));
      const auto odd =
          aligned<Pack<std::uint32_t, 2>>(in_brick(brick, depth + i / 2 * 4, outer, i % 2 * 2 + 1));
      unrolled<2>([&](int word) {
        fragment.pairs[2 * word][i] = pair_of<false>(even[word], odd[word]);
        fragment.pairs[2 * word + 1][i] = pair_of<true>(even[word], odd[word]);
      });
    }
  });
  return fragment;
}

/// Adds 16 of the 32 terms of each sum.
__device__ __forceinline__ void multiply_half(Patch& sums, const BrickFragment& a, const BrickFragment& b,
                                              int half) {
  unrolled<2>([&](int pair) {
    const int i = 2 * pair, k = 2 * half;
    const std::uint32_t left[4] = {a.pairs[i][k], a.pairs[i + 1][k], a.pairs[i][k + 1], a.pairs[i + 1][k + 1]};
    unrolled<4>([&](int j) {
      float four[4];
      unrolled<4>([&](int n) { four[n] = sums[i + n / 2][j + n % 2 * 4]; });
      mma_16x8x16(four, left, b.pairs[j][k], b.pairs[j][k + 1]);
      unrolled<4>([&](int n) { sums[i + n / 2][j + n % 2 * 4] = four[n]; });
    });
  });
}

/// sums[m][n] += brick m of a · brick n of b. The whole warp calls it.
template <Contiguous left, Contiguous right, int down, int across>
__device__ __forceinline__ void multiply_bricks(Patch (&sums)[down][across], const BFloat16* a,
                                                const BFloat16* b) {
  BrickFragment columns[across];
  unrolled<across>([&](int n) { columns[n] = load_fragment<right>(b + n * brick_size<BFloat16>); });
  unrolled<down>([&](int m) {
    BrickFragment rows = load_fragment<left>(a + m * brick_size<BFloat16>);
    // The tensor cores want these words in other registers than a vector load fills. An xor with 0 that the
    // compiler cannot see through moves each once, where it would move them for every product.
    if constexpr (left == Contiguous::depth)
      unrolled<16>([&](int i) { rows.pairs[i / 4][i % 4] ^= threadIdx.y; });
    unrolled<2>(
        [&](int half) { unrolled<across>([&](int n) { multiply_half(sums[m][n], rows, columns[n], half); }); });
  });
}

/// [outer][depth], whichever way the brick lies. In f32, steps along the depth and across it just add up.
template <Contiguous contiguous>
__device__ __forceinline__ Square load_square(const float* brick, int outer, int more, int depth) {
  if constexpr (contiguous == Contiguous::depth) {
    return load_from_brick<4>(in_brick(brick, outer, 0), more, depth);
  } else {
    return load_from_brick<4>(in_brick(brick, 0, outer), depth, more).transposed();
  }
}

template <Contiguous left, Contiguous right, int down, int across>
__device__ __forceinline__ void multiply_bricks(Patch (&sums)[down][across], const float* a, const float* b) {
#pragma unroll 4
  for (int depth = 0; depth < brick_side; depth += 4) {
    Square rows[down];
    unrolled<down>(
        [&](int m) { rows[m] = load_square<left>(a + m * brick_size<float>, patch_row(), 0, depth); });
    unrolled<2 * across>([&](int group) {
      const int n = group / 2, first = group % 2 * 4;
      const Square columns = load_square<right>(b + n * brick_size<float>, patch_col(), first, depth);
      unrolled<4 * down>([&](int term) {
        const int m = term % down, k = term / down;
        Square::each([&](int i, int j) { sums[m][n][i][first + j] += rows[m][i][k] * columns[j][k]; });
      });
    });
  }
}

}  // namespace gyre::kernels::cuda
