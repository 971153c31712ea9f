#pragma once

#include <cstring>
#include <utility>

#include "kernels/view.hpp"
#include GYRE_VECTORS

// Every CPU kernel is written once over Vec, a register of f32 lanes with the usual operators, and compiled
// once per instruction set into the namespace GYRE_ISA. A dtype shows only in `load` and `store`. The header
// GYRE_VECTORS gives the types, and what operators cannot say well. Its max(a, b) and min(a, b) give b if
// either is NaN.

namespace gyre::kernels::GYRE_ISA {

inline Vec splat(float x) { return x - Vec{}; }

inline Vec abs(Vec x) { return Vec(Bits(x) & 0x7FFFFFFFU); }

template <class Function>
Vec each_lane(Vec x, const Function& function) {
  for (int i = 0; i < lanes; ++i) x[i] = function(x[i]);
  return x;
}
inline Vec sqrt(Vec x) {
  return each_lane(x, [](float value) { return __builtin_sqrtf(value); });
}

/// Lane i of the result is lane source(i) of a and b laid end to end.
template <class Source>
Vec shuffle(Vec a, Vec b, Source /*source*/) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    return __builtin_shufflevector(a, b, std::integral_constant<int, Source{}(i)>::value...);
  }(std::make_integer_sequence<int, lanes>{});
}

/// 0, 1, 2…
inline Vec lane_numbers() {
  return []<int... i>(std::integer_sequence<int, i...>) {
    return Vec{i...};
  }(std::make_integer_sequence<int, lanes>{});
}

/// Combines the lanes pairwise, in a fixed order.
template <int distance = lanes / 2, class Combine>
float fold_lanes(Vec x, const Combine& combine) {
  if constexpr (distance == 0) {
    return x[0];
  } else {
    return fold_lanes<distance / 2>(combine(x, shuffle(x, x, [](int i) { return i ^ distance; })), combine);
  }
}
inline float sum_lanes(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return a + b; });
}

/// A square of lanes × lanes elements, a vector per row.
using Square = Vec[lanes];

/// Rows `distance` apart trade blocks of that many lanes. Within four lanes they interleave instead, which
/// every instruction set does in one step.
template <int distance = lanes / 2>
[[gnu::always_inline]] inline void transpose(Square& rows) {
  const auto source = []<int half>() {
    if constexpr (distance >= 4) {
      return [](int i) { return (i & distance ? lanes : 0) + (i & ~distance) + half * distance; };
    } else {
      return [](int i) { return (i & 1 ? lanes : 0) + (i & ~3) + (i & 3) / 2 + half * 2; };
    }
  };
#pragma GCC unroll 16
  for (int row = 0; row < lanes; ++row) {
    if (row & distance) continue;
    const Vec upper = rows[row], lower = rows[row + distance];
    rows[row] = shuffle(upper, lower, source.template operator()<0>());
    rows[row + distance] = shuffle(upper, lower, source.template operator()<1>());
  }
  if constexpr (distance > 1) transpose<distance / 2>(rows);
}

inline Vec widen(Vec x) { return x; }
inline Vec widen(Halves x) { return Vec(zero_extend(x) << 16); }

#ifndef GYRE_NATIVE_BF16
/// To the nearest bf16, as BFloat16 rounds, and still an f32.
inline Vec round_to_bf16(Vec x) {
  const Bits nearest = (Bits(x) + 0x7FFFU + ((Bits(x) >> 16) & 1U)) & 0xFFFF0000U;
  return abs(x) <= __builtin_inff() ? Vec(nearest) : splat(__builtin_nanf(""));
}
inline Vec round_to_bf16(Halves x) { return widen(x); }
inline Halves narrow(Vec x) { return low_halves(Bits(round_to_bf16(x)) >> 16); }
#endif

// How many lanes a load or store touches. The others load as 0.
struct Whole {};
struct Part {
  int count;
};

/// The lanes that `remaining` elements fill.
inline Part part_of(Index remaining) {
  return {static_cast<int>(remaining < 0 ? 0 : remaining < lanes ? remaining : lanes)};
}

template <class T>
T load_bytes(const void* source) {
  T x;
  std::memcpy(&x, source, sizeof x);
  return x;
}

/// Unlike memcpy, a store through these types is known to leave sizes and pointers alone.
using UnalignedVec [[gnu::aligned(4)]] = Vec;
using UnalignedHalves [[gnu::aligned(2)]] = Halves;
static_assert(alignof(UnalignedVec) == 4 && alignof(UnalignedHalves) == 2);

// Lanes in the dtype that they are stored in.
inline Vec load_stored(const float* source, Whole) { return load_bytes<Vec>(source); }
inline Halves load_stored(const BFloat16* source, Whole) { return load_bytes<Halves>(source); }
auto load_stored(const auto* source, Part part) { return load_first(source, part.count); }

template <class T, class Extent = Whole>
Vec load(const T* source, Extent extent = {}) {
  return widen(load_stored(source, extent));
}

inline void store(float* target, Vec x, Whole = {}) { *reinterpret_cast<UnalignedVec*>(target) = x; }
inline void store(float* target, Vec x, Part part) { store_first(target, x, part.count); }
inline void store(BFloat16* target, Vec x, Whole = {}) {
  *reinterpret_cast<UnalignedHalves*>(target) = narrow(x);
}
inline void store(BFloat16* target, Vec x, Part part) { store_first(target, narrow(x), part.count); }

/// x, with `filler` in the lanes past the end.
inline Vec fill_rest(Vec x, Whole, float /*filler*/) { return x; }
inline Vec fill_rest(Vec x, Part part, float filler) {
  return lane_numbers() < static_cast<float>(part.count) ? x : splat(filler);
}

/// Calls body(offset, extent) over `count` elements, with Whole extents and then at most one Part.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(Index count, const Body& body) {
  Index offset = 0;
  for (; offset + lanes <= count; offset += lanes) body(offset, Whole{});
  if (offset < count) body(offset, Part{static_cast<int>(count - offset)});
}

/// Calls body with a pointer to a view's element, typed by its dtype.
template <class Body>
[[gnu::always_inline]] inline void with_elements(const View& view, Index row, Index col, const Body& body) {
  const Index offset = row * view.row_stride + col * view.col_stride;
  if (view.dtype == DType::bf16) {
    body(static_cast<BFloat16*>(view.data) + offset);
  } else {
    body(static_cast<float*>(view.data) + offset);
  }
}
template <class Body>
[[gnu::always_inline]] inline void with_elements(const View& view, const Body& body) {
  with_elements(view, 0, 0, body);
}

}  // namespace gyre::kernels::GYRE_ISA
