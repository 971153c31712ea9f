#pragma once

#include <algorithm>

#include "kernels/cpu/microkernel.hpp"

// Products in int8. Along the depth, each line of an operand is cut into groups of int8_group elements, and a
// group is two words of header, then words of four bytes:
//
//   scale    its largest magnitude over 127
//   offset   on the right, −128·Σ of its bytes. The multiplier wants one unsigned operand, so the left one's
//            bytes are 128 too large, and a sum that starts from here comes out true
//   words    word i of each `lanes` holds elements i, i + lanes, i + 2·lanes and i + 3·lanes of their run. Both
//            operands agree on that order, and making it moves nothing across lanes

namespace gyre::kernels::GYRE_ISA {

using Ints = std::int32_t __attribute__((vector_size(sizeof(Vec))));

constexpr Index group_header_words = 2, group_words = group_header_words + int8_group / 4;

/// Each lane of `sum` is an integer, and gains Σ aᵢbᵢ over four unsigned bytes of a and signed bytes of b.
inline Vec add_byte_products_plainly(Vec sum, Vec a, Vec b) {
  Vec products{};  // Floats hold these exactly, and multiply faster.
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += 8) {
    products += __builtin_convertvector(Ints(Bits(a) >> shift & 0xFFU), Vec) *
                __builtin_convertvector(Ints(Bits(b) << (24 - shift)) >> 24, Vec);
  }
  return Vec(Ints(sum) + __builtin_convertvector(products, Ints));
}

/// The microkernel, over either way of multiplying bytes. Their bits are the same.
template <Vec (*add_products)(Vec, Vec, Vec)>
struct ByteProducts {
  static constexpr Index per_word = 4, header_words = group_header_words;

  static Vec multiply_add(Vec sum, Vec a, Vec b) { return add_products(sum, a, b); }

  /// Each group is summed in integers, in registers, and then joins the sums in memory.
  template <int rows>
  [[gnu::always_inline]] static void multiply_strip(const Product& product, Index first_row) {
    float* sums = product.sums + first_row * panel_width;
    if (!product.accumulate) {
#pragma GCC unroll 32
      for (int i = 0; i < rows * tile_vectors; ++i) store(sums + i * lanes, Vec{});
    }
    for (Index first = 0; first < product.words; first += group_words) {
      const Left left = product.left.from(first_row, first);
      const float* panel = product.panel + first * panel_width;
      Vec tile[rows * tile_vectors];
#pragma GCC unroll 32
      for (int i = 0; i < rows * tile_vectors; ++i)
        tile[i] = load(panel + panel_width + i % tile_vectors * lanes);
      add_words<ByteProducts>(tile, left.from(0, header_words), panel + header_words * panel_width,
                              (std::min(group_words, product.words - first) - header_words) & -lanes);
#pragma GCC unroll 32
      for (int i = 0; i < rows * tile_vectors; ++i) {
        const Vec scale =
            load_bytes<float>(left.from(i / tile_vectors).data) * load(panel + i % tile_vectors * lanes);
        store(sums + i * lanes, load(sums + i * lanes) + scale * __builtin_convertvector(Ints(tile[i]), Vec));
      }
    }
  }
};

struct Int8Format {
  static constexpr DType precision = DType::i8;
  static constexpr Index per_word = 4, word_step = lanes, row_step = 1, strip_rows = tile_rows;
  static constexpr Index group_depth = int8_group, header_words = group_header_words;
  struct Scope {};

  /// Calls body with the fastest ByteProducts of this CPU.
  static auto with_products(const auto& body) {
#ifdef GYRE_BYTE_PRODUCTS
    static const bool is_native = has_byte_products();
    if (is_native) return body(ByteProducts<add_byte_products>());
#endif
    return body(ByteProducts<add_byte_products_plainly>());
  }
  static void multiply(const Product& product) {
    with_products([&]<class Products>(Products) { multiply_in_registers<Products>(product); });
  }
  static double spin() {
    return with_products([]<class Products>(Products) { return spin_in_registers<Products>(); });
  }
};

/// One group of up to `lanes` lines of an operand. A ragged one has fewer lines or less depth, and reads as
/// zeros past them.
template <bool lies_along_depth, bool ragged, class T>
class Int8Group {
 public:
  Int8Group(const T* source, Index stride, Index lines, Index depth)
      : source_(source), stride_(stride), lines_(lines), depth_(depth) {}

  /// The left side wants a vector per line, `stride` words apart, and the right one a vector per word.
  template <Side side>
  void pack(float* target, Index stride) const {
    // The floor keeps 127/peak finite, and lets a NaN through.
    const Vec peaks = max(splat(0x1p-120F), largest_magnitudes()), factors = 127 / peaks, scales = peaks / 127;
    Bits pair_sums{};
    for (Index k = 0; k < depth_; k += 4 * lanes) {
      Square square;
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) square[i] = Vec(unsigned_words(i, k, factors));
      if constexpr (lies_along_depth != (side == Side::left)) transpose(square);
      const Index word = group_header_words + k / 4;
#pragma GCC unroll 16
      for (Index i = 0; i < lanes; ++i) {
        const auto words = Bits(square[i]);
        if constexpr (side == Side::left) {
          store(target + i * stride + word, square[i]);
        } else {
          store(target + (word + i) * stride, Vec(words ^ 0x80808080U));
          pair_sums += (words & 0x00FF00FFU) + (words >> 8 & 0x00FF00FFU);
        }
      }
    }
    if constexpr (side == Side::left) {
      for (Index i = 0; i < lanes; ++i) target[i * stride] = scales[i];
    } else {
      const auto excess = static_cast<std::uint32_t>(128 * round_up(depth_, 4 * Index{lanes}));
      store(target, scales);
      store(target + stride, Vec(128 * (excess - (pair_sums & 0xFFFFU) - (pair_sums >> 16))));
    }
  }

 private:
  /// A vector along the source's contiguous axis, in its dtype.
  [[gnu::always_inline]] auto read(Index line, Index k) const {
    const T* from = source_ + (lies_along_depth ? line * stride_ + k : k * stride_ + line);
    if constexpr (!ragged) return load_stored(from, Whole{});
    const bool is_inside = line < lines_ && k < depth_;
    return load_stored(from, part_of(!is_inside ? 0 : lies_along_depth ? depth_ - k : lines_));
  }

  // As integers, magnitudes keep their order, and a NaN is the largest.
  static Halves magnitude(Halves x) { return x & 0x7FFFU; }
  static Bits magnitude(Vec x) { return Bits(abs(x)); }

  /// A lane per line.
  [[gnu::always_inline]] Vec largest_magnitudes() const {
    const auto larger = [](auto a, auto b) { return a > b ? a : b; };
    Square peaks;
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) {
      decltype(magnitude(read(0, 0))) peak{};
      for (Index k = 0; k < (ragged ? depth_ : int8_group); k += lanes)
        peak = larger(peak, magnitude(lies_along_depth ? read(i, k) : read(0, k + i)));
      peaks[i] = widen(decltype(read(0, 0))(peak));
    }
    if constexpr (lies_along_depth) transpose(peaks);
    Bits peak{};
#pragma GCC unroll 16
    for (const Vec& each : peaks) peak = larger(peak, Bits(each));
    return Vec(peak);
  }

  /// Vector i of the run from depth k on. Adding 2²³ + 128 rounds a number into its lowest byte.
  [[gnu::always_inline]] Bits unsigned_words(Index i, Index k, Vec factors) const {
    const auto byte = [&](Index quarter) __attribute__((always_inline)) {
      const Index at = k + quarter * lanes;
      const Vec x = widen(lies_along_depth ? read(i, at) : read(0, at + i));
      return Bits(x * (lies_along_depth ? splat(factors[i]) : factors) + (0x1p23F + 128));
    };
    return (byte(0) & 0xFFU) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
  }

  const T* source_;
  Index stride_, lines_, depth_;
};

/// `source` is lines × depth. `target_stride` is in words: between rows on the left, and panels on the right.
template <Side side, bool lies_along_depth, class T>
void pack_groups(const T* source, Index stride, Index lines, Index depth, float* target, Index target_stride) {
  const Index all_lines = round_up(lines, side == Side::left ? lanes : panel_width);
  const Index step = side == Side::left ? target_stride : panel_width;
  // The inner loop follows the source's contiguous axis.
  const Index line_blocks = all_lines / lanes, groups = ceil_div(depth, int8_group);
  for (Index outer = 0; outer < (lies_along_depth ? line_blocks : groups); ++outer) {
    for (Index inner = 0; inner < (lies_along_depth ? groups : line_blocks); ++inner) {
      const Index line = (lies_along_depth ? outer : inner) * lanes, group = lies_along_depth ? inner : outer;
      const Index k = group * int8_group, count = std::min(int8_group, depth - k);
      const T* from = source + (lies_along_depth ? line * stride + k : k * stride + line);
      float* to = target + packed_offset(side, line, group * group_words, target_stride);
      if (line + lanes <= lines && count == int8_group) {
        Int8Group<lies_along_depth, false, T>(from, stride, lanes, count).template pack<side>(to, step);
      } else {
        Int8Group<lies_along_depth, true, T>(from, stride, lines - line, count).template pack<side>(to, step);
      }
    }
  }
}

}  // namespace gyre::kernels::GYRE_ISA
