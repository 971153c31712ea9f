#pragma once

#include "kernels/cpu/vec.hpp"

// The innermost product, under both GEMM and attention. Operands are made of 32-bit words: one f32, or two bf16
// that are neighbours along the depth (the axis summed over), or four bytes (int8.hpp). A format says how words
// are made and multiplied:
//
//   precision         what the operands are rounded to
//   per_word          elements in a word
//   word_step         the depth in words must be a multiple of this, padded with zeros
//   group_depth       the depth may be cut at multiples of this many elements
//   header_words      what each such group has before its words
//   row_step          `multiply` may read and write up to the next multiple of this many rows
//   strip_rows        the rows that one pass over the panel serves
//   along(get)        words from get(0) … get(per_word − 1), consecutive vectors along the depth
//   across(get)       words from get(0) … get(per_word − 1), the same lanes at consecutive depths
//   multiply(product) the microkernel
//   spin()            the multiplier at its fastest, for measuring the ceiling
//   Scope             must live on a thread while it multiplies

namespace gyre::kernels::GYRE_ISA {

/// The columns of the right operand that a microkernel takes at once.
constexpr Index panel_width = tile_vectors * lanes;

enum class Side : std::uint8_t { left, right };

/// Where a packed operand keeps a word of a line: a row on the left, and a column on the right. The stride is
/// in words, between rows or between panels.
constexpr Index packed_offset(Side side, Index line, Index word, Index stride) {
  return side == Side::left ? line * stride + word
                            : line / panel_width * stride + word * panel_width + line % panel_width;
}

/// The left operand: rows of words, `stride` bytes apart.
struct Left {
  const std::byte* data;
  Index stride;

  Left from(Index row, Index word = 0) const { return {data + row * stride + word * 4, stride}; }
};

/// sums[rows × panel_width] = left[rows × words] · panel[words × panel_width]. Each sum runs in order of depth,
/// so no way of cutting a product into these changes its bits.
struct Product {
  Left left;
  const float* panel;
  Index rows, words;
  float* sums;

  /// Starts from what `sums` holds, not from zero.
  bool accumulate = false;
};

/// Holds a strip's sums in registers: each word of depth costs a load per vector of the panel and a broadcast
/// per row, and gives a multiply-add per sum.
template <class Format, int sums>
[[gnu::always_inline]] inline void add_words(Vec (&tile)[sums], Left left, const float* panel, Index words) {
#pragma GCC unroll 4
  for (Index word = 0; word < words; ++word) {
#pragma GCC unroll 32
    for (int i = 0; i < sums; ++i) {
      tile[i] = Format::multiply_add(tile[i], splat(load_bytes<float>(left.from(i / tile_vectors, word).data)),
                                     load(panel + word * panel_width + i % tile_vectors * lanes));
    }
  }
}

template <int rows, class Format>
[[gnu::always_inline]] inline void multiply_strip(const Product& product, Index first_row) {
  if constexpr (Format::header_words > 0) {
    Format::template multiply_strip<rows>(product, first_row);
  } else {
    float* sums = product.sums + first_row * panel_width;
    Vec tile[rows * tile_vectors];
#pragma GCC unroll 32
    for (int i = 0; i < rows * tile_vectors; ++i) tile[i] = product.accumulate ? load(sums + i * lanes) : Vec{};
    // Shown that the depth is a multiple of the step, the compiler unrolls with no remainder.
    add_words<Format>(tile, product.left.from(first_row), product.panel, product.words & -Format::word_step);
#pragma GCC unroll 32
    for (int i = 0; i < rows * tile_vectors; ++i) store(sums + i * lanes, tile[i]);
  }
}

/// Takes strips of `height` rows while they fit, and lower ones for the rest. A strip of a row or two would
/// wait on its own sums, so the last two strips share their rows evenly.
template <class Format, int height = tile_rows>
[[gnu::noinline]] void multiply_in_registers(const Product& product, Index first_row = 0) {
  const auto fits = [&](Index rest) { return rest == 0 || height - rest <= 2; };
  for (; product.rows - first_row >= height && fits(product.rows - first_row - height); first_row += height) {
    multiply_strip<height, Format>(product, first_row);
  }
  if constexpr (height > 1) {
    if (first_row < product.rows) multiply_in_registers<Format, height - 1>(product, first_row);
  }
}

/// Multiply-adds that never leave the registers. Returns their FLOPs.
template <class Format>
double spin_in_registers() {
  constexpr int sums = tile_rows * tile_vectors, rounds = 1 << 16;
  volatile float unknown = 0;  // Keeps the compiler from working the sums out, merging them or dropping them.
  const Vec a = splat(unknown), b = splat(unknown);
  Vec tile[sums];
  for (Vec& sum : tile) sum = splat(unknown);
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (Vec& sum : tile)
      sum = Format::per_word == 1 ? Format::multiply_add(a, sum, b) : Format::multiply_add(sum, a, b);
  }
  for (const Vec& sum : tile) unknown = sum_lanes(sum);
  return 2.0 * Format::per_word * lanes * sums * rounds;
}

struct F32Format {
  static constexpr DType precision = DType::f32;
  static constexpr Index per_word = 1, word_step = 4, row_step = 1, strip_rows = tile_rows;
  static constexpr Index group_depth = lanes, header_words = 0;
  struct Scope {};

  static Vec along(const auto& get) { return widen(get(0)); }
  static Vec across(const auto& get) { return widen(get(0)); }
  static Vec multiply_add(Vec sum, Vec a, Vec b) { return sum + a * b; }
  static void multiply(const Product& product) { multiply_in_registers<F32Format>(product); }
  static double spin() { return spin_in_registers<F32Format>(); }
};

#ifndef GYRE_NATIVE_BF16

/// With no bf16 multiplier, operands are rounded and then multiplied as f32.
struct Bf16Format : F32Format {
  static constexpr DType precision = DType::bf16;

  static Vec along(const auto& get) { return round_to_bf16(get(0)); }
  static Vec across(const auto& get) { return round_to_bf16(get(0)); }
};

#else

struct PairFormat : F32Format {
  static constexpr DType precision = DType::bf16;
  static constexpr Index per_word = 2, group_depth = per_word * lanes;

  static Vec along(const auto& get) { return narrow_joined(get(0), get(1)); }
  static Vec across(const auto& get) { return narrow_interleaved(get(0), get(1)); }
  static Vec multiply_add(Vec sum, Vec a, Vec b) { return add_pair_products(sum, a, b); }
  static void multiply(const Product& product) { multiply_in_registers<PairFormat>(product); }
  static double spin() { return spin_in_registers<PairFormat>(); }
};

#ifndef GYRE_AMX
using Bf16Format = PairFormat;
#endif
#endif

}  // namespace gyre::kernels::GYRE_ISA

#ifdef GYRE_AMX
#include "kernels/cpu/isa/amx.hpp"
#endif
