#pragma once

#include <immintrin.h>

#include "kernels/cpu/microkernel.hpp"

namespace gyre::kernels::GYRE_ISA {

/// What ldtilecfg reads. All eight tiles are 16 rows of 16 words.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::uint8_t reserved[14] = {};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64);

/// The same words as AVX512-BF16, multiplied 32 × 32 at a time: tiles 0 to 3 are the sums, 4 and 5 the left
/// operand's upper and lower rows, and 6 and 7 the panel's two halves.
struct Bf16Format : PairFormat {
  static constexpr Index word_step = 16, row_step = 16, strip_rows = 32;

  struct Scope {
    Scope() {
      static constexpr TileConfig config;
      _tile_loadconfig(&config);
    }
    ~Scope() { _tile_release(); }
  };

  template <bool lower_half>
  static void multiply_tiles(const Product& product, Index first_row) {
    const Index sums_bytes = 4 * panel_width;
    float* upper = product.sums + first_row * panel_width;
    float* lower = upper + 16 * panel_width;
    if (product.accumulate) {
      _tile_loadd(0, upper, sums_bytes);
      _tile_loadd(1, upper + 16, sums_bytes);
      if (lower_half) _tile_loadd(2, lower, sums_bytes);
      if (lower_half) _tile_loadd(3, lower + 16, sums_bytes);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      if (lower_half) _tile_zero(2);
      if (lower_half) _tile_zero(3);
    }
    for (Index word = 0; word < product.words; word += word_step) {
      _tile_loadd(4, product.left.from(first_row, word).data, product.left.stride);
      _tile_loadd(6, product.panel + word * panel_width, 4 * panel_width);
      _tile_dpbf16ps(0, 4, 6);
      _tile_loadd(7, product.panel + word * panel_width + 16, 4 * panel_width);
      _tile_dpbf16ps(1, 4, 7);
      if (!lower_half) continue;
      _tile_loadd(5, product.left.from(first_row + 16, word).data, product.left.stride);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, upper, sums_bytes);
    _tile_stored(1, upper + 16, sums_bytes);
    if (lower_half) _tile_stored(2, lower, sums_bytes);
    if (lower_half) _tile_stored(3, lower + 16, sums_bytes);
  }

  static void multiply(const Product& product) {
    asm volatile("" ::: "memory");  // GCC does not know that a tile load reads memory.
    Index row = 0;
    for (; row + row_step < product.rows; row += strip_rows) multiply_tiles<true>(product, row);
    if (row < product.rows) multiply_tiles<false>(product, row);
  }

  static double spin() {
    constexpr int rounds = 1 << 13;
    const Scope scope;
    for (int round = 0; round < rounds; ++round) {
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 4, 7);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    return 2.0 * strip_rows * panel_width * word_step * per_word * rounds;
  }
};

}  // namespace gyre::kernels::GYRE_ISA
