#pragma once

#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/threads.cuh"

// A thread's share of a matrix product is a small rectangle of sums, which moves to and from memory in vectors.

namespace gyre::kernels::cuda {

/// Calls body(i) for each i below `count`, unrolled, so that arrays indexed by i stay in registers.
template <int count, class Body>
__device__ __forceinline__ void unrolled(const Body& body) {
#pragma unroll
  for (int i = 0; i < count; ++i) body(i);
}

template <int rows, int cols>
struct Rectangle {
  float values[rows][cols];

  __device__ auto& operator[](int row) { return values[row]; }
  __device__ const auto& operator[](int row) const { return values[row]; }

  /// Calls body(row, col) for each element.
  template <class Body>
  __device__ __forceinline__ static void each(const Body& body) {
    unrolled<rows>([&](int i) { unrolled<cols>([&](int j) { body(i, j); }); });
  }

  __device__ __forceinline__ Rectangle<cols, rows> transposed() const {
    Rectangle<cols, rows> result;
    each([&](int i, int j) { result[j][i] = values[i][j]; });
    return result;
  }

  __device__ __forceinline__ Rectangle operator+(Rectangle other) const {
    each([&](int i, int j) { other[i][j] += values[i][j]; });
    return other;
  }

  __device__ __forceinline__ Rectangle operator*(float factor) const {
    Rectangle result;
    each([&](int i, int j) { result[i][j] = values[i][j] * factor; });
    return result;
  }
};

using Patch = Rectangle<4, 8>;
using Square = Rectangle<4, 4>;

/// The first element of a rectangle.
struct Corner {
  int matrix, row, col;

  constexpr Corner transposed() const { return {matrix, col, row}; }
};

/// Adds value·I.
__device__ __forceinline__ void add_diagonal(Patch& patch, const Corner& corner, float value) {
  Patch::each([&](int i, int j) { patch[i][j] += corner.row - corner.col == j - i ? value : 0; });
}

/// `size` elements from runs that are each aligned to their length, of at most 16 bytes. at(j) points to
/// element j.
template <int size, class At>
__device__ __forceinline__ void load_row(float (&row)[size], const At& at) {
  if constexpr (sizeof *at(0) == sizeof(float)) {
    unrolled<size / 4>([&](int run) {
      const Quad quad = aligned<Quad>(at(4 * run));
      unrolled<4>([&](int j) { row[4 * run + j] = quad[j]; });
    });
  } else {
    const auto pairs = aligned<Pack<std::uint32_t, size / 2>>(at(0));
    unrolled<size>([&](int j) { row[j] = j % 2 == 0 ? low_bf16(pairs[j / 2]) : high_bf16(pairs[j / 2]); });
  }
}

template <int size, class At>
__device__ __forceinline__ void store_row(const float (&row)[size], const At& at) {
  if constexpr (sizeof *at(0) == sizeof(float)) {
    unrolled<size / 4>([&](int run) {
      aligned<Quad>(at(4 * run)) = {{row[4 * run], row[4 * run + 1], row[4 * run + 2], row[4 * run + 3]}};
    });
  } else {
    Pack<std::uint32_t, size / 2> pairs;
    unrolled<size / 2>([&](int j) { pairs[j] = pack_bf16(row[2 * j], row[2 * j + 1]); });
    aligned<Pack<std::uint32_t, size / 2>>(at(0)) = pairs;
  }
}

__device__ __forceinline__ float widened(float element) { return element; }
__device__ __forceinline__ float widened(BFloat16 element) { return low_bf16(element.bits); }
__device__ __forceinline__ void narrow_into(float& element, float value) { element = value; }
__device__ __forceinline__ void narrow_into(BFloat16& element, float value) {
  element.bits = static_cast<std::uint16_t>(pack_bf16(value, 0));
}

/// Calls body.operator()<T>() with the dtype's own type.
template <class Body>
__device__ __forceinline__ void with_type(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  body.template operator()<BFloat16>();
}

/// Visits a rectangle of a view with contiguous rows: by whole_row(i, at) if all of it exists and is aligned,
/// else by single(i, j, element) for what exists.
template <int rows, int cols, class WholeRow, class Single>
__device__ __forceinline__ void visit(const View& view, const Corner& corner, const WholeRow& whole_row,
                                      const Single& single) {
  const int height = static_cast<int>(view.rows) - corner.row, width = static_cast<int>(view.cols) - corner.col;
  const Index stride = view.row_stride;
  const Index offset = corner.matrix * view.matrix_stride + corner.row * stride + corner.col;
  with_type(view.dtype, [&]<class T>() {
    constexpr std::size_t run_bytes = std::min<std::size_t>(cols * sizeof(T), 16);
    T* first = static_cast<T*>(view.data) + offset;
    const bool is_aligned = (reinterpret_cast<std::uintptr_t>(first) | stride * sizeof(T)) % run_bytes == 0;
    if (height >= rows && width >= cols && is_aligned) {
      unrolled<rows>([&](int i) { whole_row(i, [&](int j) { return first + i * stride + j; }); });
    } else {
      Rectangle<rows, cols>::each([&](int i, int j) {
        if (i < height && j < width) single(i, j, first[i * stride + j]);
      });
    }
  });
}

/// What lies outside the view is 0.
template <int rows = 4, int cols = 8>
__device__ __forceinline__ Rectangle<rows, cols> load_rectangle(const View& view, const Corner& corner) {
  Rectangle<rows, cols> result{};
  visit<rows, cols>(
      view, corner, [&](int i, const auto& at) { load_row(result[i], at); },
      [&](int i, int j, auto element) { result[i][j] = widened(element); });
  return result;
}

/// What lies outside the view is dropped.
template <int rows, int cols>
__device__ __forceinline__ void store_rectangle(const View& view, const Corner& corner,
                                                const Rectangle<rows, cols>& source) {
  visit<rows, cols>(
      view, corner, [&](int i, const auto& at) { store_row(source[i], at); },
      [&](int i, int j, auto& element) { narrow_into(element, source[i][j]); });
}

/// For a patch of a symmetric matrix: calls store(corner, square) for its parts in the lower triangle, and for
/// their mirror images. The matrix comes out exactly symmetric.
template <class Store>
__device__ __forceinline__ void store_mirrored(const Corner& corner, const Patch& patch, const Store& store) {
  unrolled<2>([&](int half) {
    const Corner at{corner.matrix, corner.row, corner.col + 4 * half};
    if (at.col > at.row) return;
    Square square;
    Square::each([&](int i, int j) {
      square[i][j] = at.col == at.row && j > i ? patch[j][4 * half + i] : patch[i][4 * half + j];
    });
    store(at, square);
    if (at.col < at.row) store(at.transposed(), square.transposed());
  });
}

/// The bytes of a warp's patches.
constexpr int warp_patch_bytes = warp_size * sizeof(Patch);

/// Moves a warp's patches to and from slot `slot` of an array that only warps read: lanes lie side by side.
__device__ __forceinline__ void park_patch(float* slots, Index slot, const Patch& patch) {
  float* first = slots + slot * (warp_patch_bytes / 4) + 4 * lane_index();
  unrolled<4>([&](int i) { store_row(patch[i], [&](int j) { return first + (8 * i + j) * warp_size; }); });
}

__device__ __forceinline__ Patch parked_patch(const float* slots, Index slot) {
  const float* first = slots + slot * (warp_patch_bytes / 4) + 4 * lane_index();
  Patch patch;
  unrolled<4>([&](int i) { load_row(patch[i], [&](int j) { return first + (8 * i + j) * warp_size; }); });
  return patch;
}

/// Adds up the patches of each run of `warps` warps, in its first. The whole block calls it, with shared memory
/// for every warp's patches.
__device__ __forceinline__ void fold_patches(Patch& sums, int warps, float* scratch) {
  const bool is_first = warp_index() % warps == 0;
  if (!is_first) park_patch(scratch, warp_index(), sums);
  sync_block();
  for (int other = 1; is_first && other < warps; ++other)
    sums = sums + parked_patch(scratch, warp_index() + other);
  sync_block();
}

}  // namespace gyre::kernels::cuda
