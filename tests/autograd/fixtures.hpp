#pragma once

#include <vector>

#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {

using Vars = std::vector<Var>;
using Tensors = std::vector<Tensor>;

inline Var constant(const Shape& shape, const std::vector<float>& values) {
  return Var(Tensor::of(shape, values));
}

inline Vars random_leaves(const std::vector<Shape>& shapes) {
  Vars leaves;
  for (const Shape& shape : shapes) leaves.emplace_back(Random(std::ssize(leaves)).normal(shape, 0.7F));
  return leaves;
}

/// A scalar that depends on every element of y, each with its own weight.
inline Var probe(const Var& y) { return sum(Var(Random(99).normal(y.shape())) * y); }

inline Tensors copy_gradients(std::span<const Var> leaves) {
  Tensors gradients;
  for (const Var& leaf : leaves) gradients.push_back(leaf.gradient().clone());
  return gradients;
}

/// The largest relative error of any tensor.
inline double relative_error(const Tensors& actual, const Tensors& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i)
    worst = std::max(worst, relative_error(actual.at(i), expected[i]));
  return worst;
}

inline bool same_bits(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) { return same_bits(x, y); });
}

}  // namespace gyre::test
