#pragma once

#include <immintrin.h>

#include "core/types.hpp"

namespace gyre::kernels::GYRE_ISA {

constexpr int lanes = 16;
/// 16 sums keep the multipliers busy, and divide the usual sizes evenly.
constexpr int tile_rows = 8;
constexpr int tile_vectors = 2;

using Vec = float __attribute__((vector_size(64)));
using Bits = std::uint32_t __attribute__((vector_size(64)));
using Halves = std::uint16_t __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(64)));

constexpr __mmask16 first_lanes(int count) { return static_cast<__mmask16>((1U << count) - 1); }

// The forms without a mask start from an undefined register, which g++ 12 reports as uninitialised.
inline Vec max(Vec a, Vec b) { return _mm512_maskz_max_ps(first_lanes(lanes), a, b); }
inline Vec min(Vec a, Vec b) { return _mm512_maskz_min_ps(first_lanes(lanes), a, b); }
inline Bits zero_extend(Halves x) { return Bits(_mm512_maskz_cvtepu16_epi32(first_lanes(lanes), __m256i(x))); }
inline Halves low_halves(Bits x) { return Halves(_mm512_maskz_cvtepi32_epi16(first_lanes(lanes), __m512i(x))); }
inline Doubles lower_doubles(Vec x) {
  return _mm512_maskz_cvtps_pd(0xFF, __builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7));
}
inline Doubles upper_doubles(Vec x) {
  return _mm512_maskz_cvtps_pd(0xFF, __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15));
}

inline Vec load_first(const float* source, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), source);
}
inline Halves load_first(const BFloat16* source, int count) {
  return Halves(_mm256_maskz_loadu_epi16(first_lanes(count), source));
}
inline void store_first(float* target, Vec x, int count) {
  _mm512_mask_storeu_ps(target, first_lanes(count), x);
}
inline void store_first(BFloat16* target, Halves x, int count) {
  _mm256_mask_storeu_epi16(target, first_lanes(count), __m256i(x));
}

// VNNI is chosen at run time, so the compiler must not know of it. The tests' twin has no registers to name.
#ifdef __AVX512F__
#define GYRE_BYTE_PRODUCTS
inline bool has_byte_products() { return __builtin_cpu_supports("avx512vnni"); }
inline Vec add_byte_products(Vec sum, Vec a, Vec b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
#endif

#ifdef GYRE_NATIVE_BF16

/// Rounds to nearest even, and flushes subnormals to zero.
inline Halves narrow(Vec x) { return Halves(_mm512_cvtneps_pbh(x)); }

/// The lanes of `first`, then those of `second`, as 32 bf16.
inline Vec narrow_joined(Vec first, Vec second) { return Vec(_mm512_cvtne2ps_pbh(second, first)); }

/// The same in the order even[0], odd[0], even[1], odd[1]…
inline Vec narrow_interleaved(Vec even, Vec odd) {
  using AllHalves = std::uint16_t __attribute__((vector_size(64)));
  const auto joined = AllHalves(narrow_joined(even, odd));
  return Vec(__builtin_shufflevector(joined, joined, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8,
                                     24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
}

// What is bf16 already only has to move.
inline Vec narrow_joined(Halves first, Halves second) {
  return Vec(__builtin_shufflevector(__m256(first), __m256(second), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,
                                     13, 14, 15));
}
inline Vec narrow_interleaved(Halves even, Halves odd) {
  return Vec(zero_extend(even) | zero_extend(odd) << 16);
}

/// Each lane of a and b holds two bf16: sum + a₀b₀ + a₁b₁.
inline Vec add_pair_products(Vec sum, Vec a, Vec b) { return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b)); }

#endif

}  // namespace gyre::kernels::GYRE_ISA
