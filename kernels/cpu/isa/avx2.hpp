#pragma once

#include <cpuid.h>
#include <immintrin.h>

#include <cstring>

#include "core/types.hpp"

namespace gyre::kernels::GYRE_ISA {

constexpr int lanes = 8;
/// 12 sums, 2 vectors of the right operand and a broadcast of the left fill 15 of the 16 registers.
constexpr int tile_rows = 6;
constexpr int tile_vectors = 2;

using Vec = float __attribute__((vector_size(32)));
using Bits = std::uint32_t __attribute__((vector_size(32)));
using Halves = std::uint16_t __attribute__((vector_size(16)));
using Doubles = double __attribute__((vector_size(32)));

inline Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
inline Bits zero_extend(Halves x) { return Bits(_mm256_cvtepu16_epi32(__m128i(x))); }
/// Each lane must be below 2¹⁶.
inline Halves low_halves(Bits x) {
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1)));
}
inline Doubles lower_doubles(Vec x) { return _mm256_cvtps_pd(_mm256_castps256_ps128(x)); }
inline Doubles upper_doubles(Vec x) { return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)); }

inline __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec load_first(const float* source, int count) { return _mm256_maskload_ps(source, first_lanes(count)); }
inline void store_first(float* target, Vec x, int count) { _mm256_maskstore_ps(target, first_lanes(count), x); }

// AVX2 cannot mask 16-bit lanes.
inline Halves load_first(const BFloat16* source, int count) {
  Halves x{};
  std::memcpy(&x, source, count * sizeof *source);
  return x;
}
inline void store_first(BFloat16* target, Halves x, int count) {
  std::memcpy(target, &x, count * sizeof *target);
}

// AVX-VNNI is chosen at run time, so the compiler must not know of it.
#define GYRE_BYTE_PRODUCTS
inline bool has_byte_products() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax >> 4 & 1U) != 0;
}
inline Vec add_byte_products(Vec sum, Vec a, Vec b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

}  // namespace gyre::kernels::GYRE_ISA
