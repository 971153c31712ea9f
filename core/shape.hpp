#pragma once

#include <fmt/core.h>

#include <array>
#include <initializer_list>
#include <span>
#include <string>

#include "core/types.hpp"

namespace gyre {

/// The sizes of a tensor's axes. Refuses negative sizes, and element counts whose bytes would overflow.
class Shape {
 public:
  static constexpr int max_rank = 8;

  /// A scalar: no axes, one element.
  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const Index> sizes);

  int rank() const { return rank_; }
  Index elements() const { return elements_; }
  std::span<const Index> sizes() const { return std::span(sizes_).first(rank_); }

  /// The position of an axis; negative axes count from the end, here and below.
  int position(int axis) const;
  Index operator[](int axis) const { return sizes_[position(axis)]; }
  /// The product of the sizes of the axes at positions [first, last).
  Index product(int first, int last) const;

  Shape with(int axis, Index size) const;
  Shape appended(Index size) const;

  bool operator==(const Shape&) const = default;
  /// As in "[8, 64]".
  std::string text() const;

 private:
  std::array<Index, max_rank> sizes_{};
  Index elements_ = 1;
  int rank_ = 0;
};

}  // namespace gyre

template <>
struct fmt::formatter<gyre::Shape> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const gyre::Shape& shape, format_context& context) const {
    return fmt::format_to(context.out(), "{}", shape.text());
  }
};
