#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "core/types.hpp"

// A software twin of the AVX-512 and AMX intrinsics that the kernels use, after the pseudocode of Intel's
// manual. It stands in for the system's header, so the real kernel source runs on a CPU that has neither.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

using __mmask8 = std::uint8_t;
using __mmask16 = std::uint16_t;
using __m256 = float __attribute__((vector_size(32)));
using __m256i = std::uint16_t __attribute__((vector_size(32)));
using __m256bh = __m256i;
using __m512 = float __attribute__((vector_size(64)));
using __m512d = double __attribute__((vector_size(64)));
using __m512i = std::uint32_t __attribute__((vector_size(64)));
using __m512bh = std::uint16_t __attribute__((vector_size(64)));

namespace gyre::twin {

/// Lanes whose mask bit is off become 0, and are never read.
template <class Vector, class Lane>
Vector masked(unsigned mask, const Lane& lane) {
  Vector result{};
  for (int i = 0; mask >> i != 0; ++i) {
    if (mask >> i & 1U) result[i] = lane(i);
  }
  return result;
}

template <class Element, class Vector>
void store_masked(void* target, unsigned mask, const Vector& x) {
  for (int i = 0; mask >> i != 0; ++i) {
    if (mask >> i & 1U) static_cast<Element*>(target)[i] = x[i];
  }
}

/// Every bf16 instruction takes and gives subnormals as zero.
inline float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.F, x) : x; }
inline float widened(std::uint16_t bits) { return flushed(std::bit_cast<float>(std::uint32_t{bits} << 16)); }
inline std::uint16_t narrowed(float x) { return BFloat16(flushed(x)).bits; }
/// A product of two bf16 is exact in f32.
inline float add_product(float sum, std::uint16_t a, std::uint16_t b) {
  return flushed(sum + widened(a) * widened(b));
}

/// One thread's tile registers. The hardware faults where this aborts.
struct Tiles {
  std::uint8_t config[64];
  std::uint8_t data[8][16][64];

  int rows(int tile) const {
    if (config[0] != 1 || config[48 + tile] == 0 || config[48 + tile] > 16) std::abort();
    return config[48 + tile];
  }
  int row_bytes(int tile) const { return config[16 + 2 * tile] + 256 * config[17 + 2 * tile]; }
};
inline thread_local Tiles tiles;

}  // namespace gyre::twin

inline __m512 _mm512_maskz_max_ps(__mmask16 mask, __m512 a, __m512 b) {
  return gyre::twin::masked<__m512>(mask, [&](int i) { return a[i] > b[i] ? a[i] : b[i]; });
}
inline __m512 _mm512_maskz_min_ps(__mmask16 mask, __m512 a, __m512 b) {
  return gyre::twin::masked<__m512>(mask, [&](int i) { return a[i] < b[i] ? a[i] : b[i]; });
}
inline __m512i _mm512_maskz_cvtepu16_epi32(__mmask16 mask, __m256i x) {
  return gyre::twin::masked<__m512i>(mask, [&](int i) { return x[i]; });
}
inline __m256i _mm512_maskz_cvtepi32_epi16(__mmask16 mask, __m512i x) {
  return gyre::twin::masked<__m256i>(mask, [&](int i) { return static_cast<std::uint16_t>(x[i]); });
}
inline __m512d _mm512_maskz_cvtps_pd(__mmask8 mask, __m256 x) {
  return gyre::twin::masked<__m512d>(mask, [&](int i) { return x[i]; });
}
inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const void* source) {
  return gyre::twin::masked<__m512>(mask, [&](int i) { return static_cast<const float*>(source)[i]; });
}
inline __m256i _mm256_maskz_loadu_epi16(__mmask16 mask, const void* source) {
  return gyre::twin::masked<__m256i>(mask, [&](int i) { return static_cast<const std::uint16_t*>(source)[i]; });
}
inline void _mm512_mask_storeu_ps(void* target, __mmask16 mask, __m512 x) {
  gyre::twin::store_masked<float>(target, mask, x);
}
inline void _mm256_mask_storeu_epi16(void* target, __mmask16 mask, __m256i x) {
  gyre::twin::store_masked<std::uint16_t>(target, mask, x);
}

inline __m256bh _mm512_cvtneps_pbh(__m512 x) {
  return gyre::twin::masked<__m256bh>(0xFFFF, [&](int i) { return gyre::twin::narrowed(x[i]); });
}
/// The second operand fills the low half.
inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  __m512bh result{};
  for (int i = 0; i < 32; ++i) result[i] = gyre::twin::narrowed(i < 16 ? low[i] : high[i - 16]);
  return result;
}
inline __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
  for (int i = 31; i >= 0; --i) sum[i / 2] = gyre::twin::add_product(sum[i / 2], a[i], b[i]);
  return sum;
}

inline void _tile_release() { gyre::twin::tiles = {}; }
inline void _tile_loadconfig(const void* config) {
  _tile_release();
  std::memcpy(gyre::twin::tiles.config, config, 64);
}
inline void _tile_zero(int tile) {
  std::memset(gyre::twin::tiles.data[tile], 0, 64L * gyre::twin::tiles.rows(tile));
}
inline void _tile_loadd(int tile, const void* base, long stride) {
  auto& tiles = gyre::twin::tiles;
  for (int row = 0; row < tiles.rows(tile); ++row) {
    std::memcpy(tiles.data[tile][row], static_cast<const char*>(base) + row * stride, tiles.row_bytes(tile));
  }
}
inline void _tile_stored(int tile, void* base, long stride) {
  auto& tiles = gyre::twin::tiles;
  for (int row = 0; row < tiles.rows(tile); ++row) {
    std::memcpy(static_cast<char*>(base) + row * stride, tiles.data[tile][row], tiles.row_bytes(tile));
  }
}
/// sums[m][n] += Σ over k and the two halves of left[m][k]·right[k][n], all in 32-bit words.
inline void _tile_dpbf16ps(int sums, int left, int right) {
  auto& tiles = gyre::twin::tiles;
  if (tiles.rows(sums) != tiles.rows(left) || tiles.row_bytes(left) != 4 * tiles.rows(right) ||
      tiles.row_bytes(sums) != tiles.row_bytes(right)) {
    std::abort();
  }
  for (int m = 0; m < tiles.rows(sums); ++m) {
    auto row = std::bit_cast<__m512>(tiles.data[sums][m]);
    const auto pairs = std::bit_cast<__m512i>(tiles.data[left][m]);
    for (int k = 0; k < tiles.rows(right); ++k) {
      row =
          _mm512_dpbf16_ps(row, __m512bh(__m512i{} + pairs[k]), std::bit_cast<__m512bh>(tiles.data[right][k]));
    }
    std::memcpy(tiles.data[sums][m], &row, sizeof row);
  }
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
