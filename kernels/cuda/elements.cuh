#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/view.hpp"

// Kernels compute in f32. A view's dtype, alignment and ragged end are dealt with here, on load and store.

namespace gyre::kernels::cuda {

/// Neighbouring elements that move in one instruction.
template <class T, int size>
struct alignas(sizeof(T) * size) Pack {
  T values[size];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

using Pair = Pack<float, 2>;
using Quad = Pack<float, 4>;

constexpr Index offset_of(const View& view, Index matrix, Index row, Index col = 0) {
  return matrix * view.matrix_stride + row * view.row_stride + col * view.col_stride;
}

/// Whether rows are contiguous and each starts on a multiple of `elements` elements. True of an absent view.
inline bool has_aligned_rows(const View& view, Index elements) {
  return !view || (reinterpret_cast<std::uintptr_t>(view.data) % (elements * size_of(view.dtype)) == 0 &&
                   view.col_stride == 1 && (view.rows == 1 || view.row_stride % elements == 0) &&
                   (view.count == 1 || view.matrix_stride % elements == 0));
}

__device__ __forceinline__ float load(const View& view, Index offset) {
  if (view.dtype == DType::f32) return static_cast<const float*>(view.data)[offset];
  return low_bf16(static_cast<const std::uint16_t*>(view.data)[offset]);
}

__device__ __forceinline__ void store(const View& view, Index offset, float value) {
  if (view.dtype == DType::f32) {
    static_cast<float*>(view.data)[offset] = value;
  } else {
    static_cast<std::uint16_t*>(view.data)[offset] = static_cast<std::uint16_t>(pack_bf16(value, 0));
  }
}

/// Two contiguous elements, from an address that is aligned to them.
__device__ __forceinline__ Pair load_pair(const float* source) { return aligned<Pair>(source); }
__device__ __forceinline__ Pair load_pair(const BFloat16* source) {
  const auto pair = aligned<std::uint32_t>(source);
  return {{low_bf16(pair), high_bf16(pair)}};
}

__device__ __forceinline__ void store_pair(float* target, const Pair& pair) { aligned<Pair>(target) = pair; }
__device__ __forceinline__ void store_pair(BFloat16* target, const Pair& pair) {
  aligned<std::uint32_t>(target) = pack_bf16(pair[0], pair[1]);
}

/// Four contiguous elements, to an address that is aligned to them.
__device__ __forceinline__ void store_quad(const View& view, Index offset, const Quad& quad) {
  if (view.dtype == DType::f32) {
    store_words(static_cast<float*>(view.data) + offset, quad[0], quad[1], quad[2], quad[3]);
  } else {
    store_words(static_cast<BFloat16*>(view.data) + offset, pack_bf16(quad[0], quad[1]),
                pack_bf16(quad[2], quad[3]));
  }
}

}  // namespace gyre::kernels::cuda
