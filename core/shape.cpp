#include "core/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.hpp"

namespace gyre {

Shape::Shape(std::span<const Index> sizes) : rank_(static_cast<int>(sizes.size())) {
  constexpr Index max_elements = Index{1} << 59;
  require(sizes.size() <= max_rank, "a shape has at most {} axes, got {}", max_rank, sizes.size());
  std::ranges::copy(sizes, sizes_.begin());
  Index extent = 1;  // Counts an empty axis as 1, so that no product of some of the axes overflows either.
  for (const Index size : sizes) {
    require(size >= 0, "shape {} has a negative size", *this);
    require(size <= max_elements / extent, "shape {} has too many elements to address", *this);
    extent *= std::max<Index>(size, 1);
    elements_ *= size;
  }
}

int Shape::position(int axis) const {
  require(-rank_ <= axis && axis < rank_, "shape {} has no axis {}", *this, axis);
  return axis < 0 ? axis + rank_ : axis;
}

Index Shape::product(int first, int last) const {
  return std::accumulate(sizes_.begin() + first, sizes_.begin() + last, Index{1}, std::multiplies());
}

Shape Shape::with(int axis, Index size) const {
  auto changed = sizes_;
  changed[position(axis)] = size;
  return Shape(std::span(changed).first(rank_));
}

Shape Shape::appended(Index size) const {
  std::array<Index, max_rank + 1> longer{};
  std::ranges::copy(sizes(), longer.begin());
  longer[rank_] = size;
  return Shape(std::span(longer).first(rank_ + 1));
}

std::string Shape::text() const { return fmt::format("[{}]", fmt::join(sizes(), ", ")); }

}  // namespace gyre
