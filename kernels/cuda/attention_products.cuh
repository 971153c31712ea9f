#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/fragments.cuh"

// Attention's two kinds of product, by one warp: in bf16 on tensor cores, and in f32 by plain multiply-adds.
// Both keep their sums in the tensor cores' layout, so everything around them is written once.

namespace gyre::kernels::cuda {

/// sums += left·rightᵀ, over the first rows of each tile.
template <int bands, int count, int width>
__device__ __forceinline__ void add_dot_products(SumFragment (&sums)[bands][count],
                                                 PaddedTile<BFloat16, width> left,
                                                 PaddedTile<BFloat16, width> right) {
#pragma unroll
  for (int depth = 0; depth < width; depth += 16) {
    LeftFragment a[bands];
#pragma unroll
    for (int band = 0; band < bands; ++band) a[band] = load_left<Contiguous::depth>(left, 16 * band, depth);
#pragma unroll
    for (int j = 0; j < count; j += 2) {
      const RightFragment b = load_right<Contiguous::depth>(right, 8 * j, depth);
#pragma unroll
      for (int band = 0; band < bands; ++band) multiply_add(sums[band][j], sums[band][j + 1], a[band], b);
    }
  }
}

template <int count, int width>
__device__ __forceinline__ void add_dot_products(SumFragment (&sums)[1][count], PaddedTile<float, width> left,
                                                 PaddedTile<float, width> right) {
#pragma unroll 1
  for (int depth = 0; depth < width; depth += 4) {
#pragma unroll
    for (int i = 0; i < 4 * count; ++i) {  // The compiler loads each quad once.
      const Quad a = aligned<Quad>(left.at(SumFragment::row(i % 4), depth));
      const Quad b = aligned<Quad>(right.at(i / 4 * 8 + SumFragment::col(i), depth));
#pragma unroll
      for (int k = 0; k < 4; ++k) sums[0][i / 4].values[i % 4] += a[k] * b[k];
    }
  }
}

/// sums += weights·tile.
template <int bands, int count, int width>
__device__ __forceinline__ void add_weighted_rows(SumFragment (&sums)[bands][width / 8],
                                                  const SumFragment (&weights)[bands][count],
                                                  PaddedTile<BFloat16, width> tile) {
#pragma unroll
  for (int i = 0; i < count; i += 2) {
    LeftFragment a[bands];
#pragma unroll
    for (int band = 0; band < bands; ++band) a[band] = as_left(weights[band][i], weights[band][i + 1]);
#pragma unroll
    for (int j = 0; j < width / 8; j += 2) {
      const RightFragment b = load_right<Contiguous::outer>(tile, 8 * j, 8 * i);
#pragma unroll
      for (int band = 0; band < bands; ++band) multiply_add(sums[band][j], sums[band][j + 1], a[band], b);
    }
  }
}

template <int count, int width>
__device__ __forceinline__ void add_weighted_rows(SumFragment (&sums)[1][width / 8],
                                                  const SumFragment (&weights)[1][count],
                                                  PaddedTile<float, width> tile) {
  // A row's weights are spread over four lanes, which take turns to hand theirs out.
#pragma unroll 1
  for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
    for (int i = 0; i < 2 * count; ++i) {
      const float upper = shuffle(weights[0][i / 2].values[i % 2], lane_index() / 4 * 4 + holder);
      const float lower = shuffle(weights[0][i / 2].values[i % 2 + 2], lane_index() / 4 * 4 + holder);
#pragma unroll
      for (int j = 0; j < width / 8; ++j) {
        const Pair b = load_pair(tile.at(i / 2 * 8 + 2 * holder + i % 2, 8 * j + SumFragment::col(0)));
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[0][j].values[k] += (k < 2 ? upper : lower) * b[k % 2];
      }
    }
  }
}

}  // namespace gyre::kernels::cuda
