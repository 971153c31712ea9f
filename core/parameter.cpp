#include "core/parameter.hpp"

#include "core/error.hpp"

namespace gyre {

std::string_view name_of(Role role) {
  switch (role) {
    case Role::hidden: return "hidden";
    case Role::input: return "input";
    case Role::embedding: return "embedding";
    case Role::head: return "head";
    case Role::gain: return "gain";
    case Role::bias: return "bias";
  }
  return {};
}

MatrixView MatrixView::plain(const Shape& shape) {
  require(shape.rank() <= 2, "matrix view: {} is no plain matrix; name it an expert bank or a convolution",
          shape);
  if (shape.rank() < 2) return {1, 1, shape.elements()};
  return {1, shape[0], shape[1]};
}

MatrixView MatrixView::expert_bank(const Shape& shape) {
  require(shape.rank() == 3, "matrix view: an expert bank is [experts, out, in], got {}", shape);
  return {shape[0], shape[1], shape[2]};
}

MatrixView MatrixView::convolution(const Shape& shape) {
  require(shape.rank() >= 3, "matrix view: a convolution is [out, in, kernel...], got {}", shape);
  return {1, shape[0], shape.product(1, shape.rank())};
}

MatrixView MatrixView::split(Index blocks) const {
  require(blocks >= 1 && rows % blocks == 0, "matrix view: {} rows do not split into {} equal blocks", rows,
          blocks);
  return {count * blocks, rows / blocks, cols};
}

}  // namespace gyre
