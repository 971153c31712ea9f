#pragma once

#include <algorithm>
#include <bit>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"

// Kernels that stream through memory are written for packs of n elements, and compiled twice: for 4, if every
// operand's rows are whole, aligned quads, and for 1, which takes any strides.

namespace gyre::kernels::cuda {

template <int n>
using Floats = Pack<float, n>;

template <int n, class Formula>
__device__ __forceinline__ Floats<n> each(const Formula& element) {
  Floats<n> pack;
#pragma unroll
  for (int i = 0; i < n; ++i) pack[i] = element(i);
  return pack;
}

template <int n>
__device__ __forceinline__ Floats<n> operator+(const Floats<n>& a, const Floats<n>& b) {
  return each<n>([&](int i) { return a[i] + b[i]; });
}
template <int n>
__device__ __forceinline__ Floats<n> operator*(const Floats<n>& a, const Floats<n>& b) {
  return each<n>([&](int i) { return a[i] * b[i]; });
}

/// A load that may still be under way. A thread stalls only at `values`, so it starts its other loads first.
template <int n>
struct Fetched {
  Pack<std::uint32_t, n> words;
  DType dtype;

  __device__ Floats<n> values() const {
    return each<n>([&](int i) {
      if (dtype == DType::f32) return std::bit_cast<float>(words[i]);
      return i % 2 == 0 ? low_bf16(words[i / 2]) : high_bf16(words[i / 2]);
    });
  }
};

/// A row of an absent view reads as zeros.
template <int n>
class Row {
 public:
  __device__ explicit Row(const View& view, Index row = 0, Index matrix = 0)
      : view_(view), start_(offset_of(view, matrix, row)) {}

  __device__ Fetched<n> fetch(Index col) const {
    Fetched<n> pack{{}, view_.dtype};
    if (view_.data == nullptr) return pack;
    if (view_.dtype == DType::f32) {
      pack.words = aligned<Pack<std::uint32_t, n>>(static_cast<const float*>(view_.data) + offset(col));
    } else if constexpr (n == 1) {
      pack.words[0] = static_cast<const std::uint16_t*>(view_.data)[offset(col)];
    } else {
      const auto pairs =
          aligned<Pack<std::uint32_t, 2>>(static_cast<const BFloat16*>(view_.data) + offset(col));
      pack.words = {{pairs[0], pairs[1]}};
    }
    return pack;
  }
  __device__ Floats<n> read(Index col) const { return fetch(col).values(); }

  __device__ void write(Index col, const Floats<n>& pack) const {
    if constexpr (n == 1) {
      store(view_, offset(col), pack[0]);
    } else {
      store_quad(view_, offset(col), pack);
    }
  }

 private:
  __device__ Index offset(Index col) const { return start_ + (n == 1 ? col * view_.col_stride : col); }

  const View& view_;
  Index start_;
};

inline View row_of(const float* values, Index size) {
  return View::dense(const_cast<float*>(values), DType::f32, 1, 1, size);
}

/// Calls `work<n>()` with the pack size that suits all of these views.
template <class Work>
void with_pack_size(std::initializer_list<View> views, const Work& work) {
  const auto holds_quads = [](const View& view) {
    return !view || (has_aligned_rows(view, 4) && view.cols % 4 == 0);
  };
  if (std::all_of(views.begin(), views.end(), holds_quads)) return work.template operator()<4>();
  work.template operator()<1>();
}

/// The fewest threads, as a power of two up to `most`, that give each of `items` its own.
inline int threads_for(Index items, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(items, most))));
}

/// Gives a thread to each pack of a view. A block takes a patch that is as wide as it can be.
class PackGrid {
 public:
  static constexpr int threads = 256;

  PackGrid(const View& view, int pack_size, int widest = threads)
      : count_(view.count),
        rows_(view.rows),
        packs_(view.cols / pack_size),
        width_bits_(std::countr_zero<unsigned>(threads_for(packs_, widest))) {}

  LaunchShape shape() const {
    constexpr Index grid_limit = 65535;
    return {{ceil_div(packs_, 1 << width_bits_), std::min(ceil_div(rows_, threads >> width_bits_), grid_limit),
             std::min(count_, grid_limit)},
            threads};
  }

  /// Calls visit(matrix, row, col) for the calling thread's pack, and for more if the grid's limit was reached.
  template <int n, class Visit>
  __device__ void for_each(const Visit& visit) const {
    const Index pack = (Index{blockIdx.x} << width_bits_) + (threadIdx.x & ((1U << width_bits_) - 1));
    const unsigned height = threads >> width_bits_;
    if (pack >= packs_) return;
#pragma unroll 1
    for (Index matrix = blockIdx.z; matrix < count_; matrix += gridDim.z) {
#pragma unroll 1
      for (Index row = blockIdx.y * height + (threadIdx.x >> width_bits_); row < rows_;
           row += gridDim.y * height) {
        visit(matrix, row, n * pack);
      }
    }
  }

 private:
  Index count_, rows_, packs_;
  int width_bits_;
};

/// Launches a kernel on the PackGrid that is its `params.grid`.
template <auto kernel, class Params>
void launch_over(const Params& params) {
  launch<kernel, PackGrid::threads, 4>(params.grid.shape(), params);
}

}  // namespace gyre::kernels::cuda
