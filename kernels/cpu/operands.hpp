#pragma once

#include <algorithm>

#include "core/memory.hpp"
#include "kernels/cpu/int8.hpp"

// From a view of any dtype and orientation to what a microkernel reads.

namespace gyre::kernels::GYRE_ISA {

/// Uninitialised floats, or words, from the thread's pool.
class Scratch {
 public:
  explicit Scratch(Index floats) : block_(4 * floats) {}
  float* data() const { return block_.data<float>(); }

 private:
  Block block_;
};

template <class Format>
constexpr Index header_words_of(Index depth) {
  return Format::header_words * ceil_div(depth, Format::group_depth);
}

template <class Format>
constexpr Index words_of(Index depth) {
  return round_up(ceil_div(depth, Format::per_word), Format::word_step) + header_words_of<Format>(depth);
}

/// Packed operands are padded with zeros to whole squares, so packing stores whole vectors only.
template <class Format>
constexpr Index padded_words(Index depth) {
  return round_up(ceil_div(depth, Format::per_word), lanes) + header_words_of<Format>(depth);
}

/// Packs the square of words that starts at `source`. Lines are the left operand's rows, or the right one's
/// columns. The left side wants a vector per line and the right one a vector per word; a source that lies the
/// other way is transposed in registers.
template <class Format, Side side, bool lies_along_depth, bool ragged, class T>
[[gnu::always_inline]] inline void pack_square(const T* source, Index stride, Index lines, Index depth,
                                               float* target, Index target_stride) {
  const auto read = [&](Index outer, Index outer_size, Index inner, Index inner_size) {
    if constexpr (ragged) {
      return load_stored(source + outer * stride + inner, part_of(outer < outer_size ? inner_size - inner : 0));
    } else {
      return load_stored(source + outer * stride + inner, Whole{});
    }
  };
  Square square;
#pragma GCC unroll 16
  for (Index i = 0; i < lanes; ++i) {
    if constexpr (lies_along_depth) {
      square[i] = Format::along([&](Index half) { return read(i, lines, half * lanes, depth); });
    } else {
      square[i] =
          Format::across([&](Index half) { return read(i * Format::per_word + half, depth, 0, lines); });
    }
  }
  if constexpr (lies_along_depth != (side == Side::left)) transpose(square);
#pragma GCC unroll 16
  for (Index i = 0; i < lanes; ++i) store(target + i * target_stride, square[i]);
}

/// `source` is lines × depth. `target_stride` is in words: between rows on the left, and panels on the right.
template <class Format, Side side, bool lies_along_depth, class T>
void pack_squares(const T* source, Index stride, Index lines, Index depth, float* target, Index target_stride) {
  const auto pack = [&](Index line, Index word) __attribute__((always_inline)) {
    const Index k = word * Format::per_word;
    const T* from = source + (lies_along_depth ? line * stride + k : k * stride + line);
    float* to = target + packed_offset(side, line, word, target_stride);
    const Index step = side == Side::left ? target_stride : panel_width;
    if (line + lanes <= lines && k + lanes * Format::per_word <= depth) {
      pack_square<Format, side, lies_along_depth, false>(from, stride, lanes, lanes, to, step);
    } else {
      pack_square<Format, side, lies_along_depth, true>(from, stride, lines - line, depth - k, to, step);
    }
  };
  // Bands of 16 follow the source's contiguous axis, and fill whole cache lines of the target.
  constexpr Index band = 16;
  const Index all_lines = round_up(lines, side == Side::left ? lanes : panel_width);
  const Index all_words = padded_words<Format>(depth);
  const Index strided = lies_along_depth ? all_lines : all_words;
  const Index contiguous = lies_along_depth ? all_words : all_lines;
  for (Index first = 0; first < strided; first += band) {
    for (Index inner = 0; inner < contiguous; inner += lanes) {
      for (Index outer = first; outer < std::min(strided, first + band); outer += lanes) {
        pack(lies_along_depth ? outer : inner, lies_along_depth ? inner : outer);
      }
    }
  }
}

template <class Format, Side side>
void pack(const View& lines, float* target, Index target_stride) {
  with_elements(lines, [&](const auto* source) {
    const auto pack_lying = [&]<bool along_depth>(Index stride) {
      if constexpr (Format::precision == DType::i8) {
        pack_groups<side, along_depth>(source, stride, lines.rows, lines.cols, target, target_stride);
      } else {
        pack_squares<Format, side, along_depth>(source, stride, lines.rows, lines.cols, target, target_stride);
      }
    };
    if (lines.col_stride == 1 || (lines.cols == 1 && lines.row_stride != 1)) {
      pack_lying.template operator()<true>(lines.row_stride);
    } else {
      pack_lying.template operator()<false>(lines.col_stride);
    }
  });
}

/// The stride of packed rows, in words. An odd number of cache lines spreads the rows over the cache's sets.
template <class Format>
constexpr Index left_stride(Index depth) {
  return round_up(padded_words<Format>(depth), 16) | 16;
}

/// A matrix of rows × depth as the left operand: where it lies if its rows are words already, else packed.
template <class Format>
class LeftOperand {
 public:
  /// Reserves room; `pack_rows` fills it.
  explicit LeftOperand(const View& matrix)
      : matrix_(matrix),
        packed_(is_in_place() ? 0 : round_up(matrix.rows, lanes) * left_stride<Format>(matrix.cols)) {}

  bool is_in_place() const {
    return matrix_.dtype == Format::precision && size_of(matrix_.dtype) * Format::per_word == 4 &&
           matrix_.col_stride == 1 && matrix_.cols % (Format::per_word * Format::word_step) == 0 &&
           matrix_.rows % Format::row_step == 0;
  }

  /// `first` is a multiple of `lanes`.
  void pack_rows(Index first, Index last) const {
    if (is_in_place()) return;
    const Index stride = left_stride<Format>(matrix_.cols);
    pack<Format, Side::left>(matrix_.row_range(first, last - first), packed_.data() + first * stride, stride);
  }

  Left rows() const {
    if (is_in_place()) return {matrix_.at(0, 0), matrix_.row_stride * size_of(matrix_.dtype)};
    return {reinterpret_cast<const std::byte*>(packed_.data()), 4 * left_stride<Format>(matrix_.cols)};
  }

  Left packed() const {
    pack_rows(0, matrix_.rows);
    return rows();
  }

 private:
  View matrix_;

  Scratch packed_;
};

/// The right operand: panels of words × panel_width, `stride` words apart.
struct Panels {
  const float* data;
  Index stride;

  /// `col` is a multiple of panel_width.
  const float* at(Index col, Index word = 0) const {
    return data + col / panel_width * stride + word * panel_width;
  }
};

template <class Format>
constexpr Index panel_stride(Index depth) {
  return padded_words<Format>(depth) * panel_width;
}

/// The words that a matrix of depth × cols takes as panels.
template <class Format>
constexpr Index panels_size(Index depth, Index cols) {
  return ceil_div(cols, panel_width) * panel_stride<Format>(depth);
}

template <class Format>
Panels pack_panels(const View& matrix, float* target) {
  const Index stride = panel_stride<Format>(matrix.rows);
  pack<Format, Side::right>(matrix.transposed(), target, stride);
  return {target, stride};
}

/// A matrix of depth × cols as the right operand.
template <class Format>
class RightOperand {
 public:
  explicit RightOperand(const View& matrix)
      : scratch_(panels_size<Format>(matrix.rows, matrix.cols)),
        panels_(pack_panels<Format>(matrix, scratch_.data())) {}
  const float* at(Index col, Index word = 0) const { return panels_.at(col, word); }

 private:
  Scratch scratch_;
  Panels panels_;
};

/// Copies the lower triangle of at most a square onto the upper one.
template <class T>
void mirror_square(T* square, Index stride, Index size) {
  const Part part = part_of(size);
  Square rows = {};
  for (Index i = 0; i < part.count; ++i) rows[i] = load(square + i * stride, part);
  transpose(rows);
  for (Index i = 0; i < part.count; ++i) {
    const Vec lower = load(square + i * stride, part);
    store(square + i * stride, lane_numbers() > static_cast<float>(i) ? rows[i] : lower, part);
  }
}

/// Writes a source of rows × cols, at most a square, to a target of cols × rows.
template <class From, class To>
void transpose_square(const From* source, Index source_stride, Index rows, Index cols, To* target,
                      Index target_stride) {
  Square square;
  if (rows >= lanes && cols >= lanes) {
    for (Index i = 0; i < lanes; ++i) square[i] = load(source + i * source_stride);
    transpose(square);
    for (Index i = 0; i < lanes; ++i) store(target + i * target_stride, square[i]);
    return;
  }
  for (Index i = 0; i < lanes; ++i)
    square[i] = i < rows ? load(source + i * source_stride, part_of(cols)) : Vec{};
  transpose(square);
  for (Index i = 0; i < part_of(cols).count; ++i) store(target + i * target_stride, square[i], part_of(rows));
}

}  // namespace gyre::kernels::GYRE_ISA
