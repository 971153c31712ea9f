#include <cmath>

#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

Tensor turned(const Tensor& x, const Tensor& table, bool inverse) {
  Tensor y = x.empty_like();
  kernels::on(y).rope({kernels::as_matrices(y), kernels::as_matrices(x), kernels::as_rows(table), inverse});
  return y;
}

}  // namespace

Tensor rope_table(Index positions, Index head_size, double base) {
  require(head_size > 0 && head_size % 2 == 0, "rope: the head size must be positive and even, got {}",
          head_size);
  require(base > 0, "rope: the base must be positive, got {}", base);
  const Shape shape = {positions, head_size};
  std::vector<float> table(shape.elements());
  for (Index i = 0; i < head_size; i += 2) {
    const double frequency = std::pow(base, -static_cast<double>(i) / head_size);
    for (Index position = 0; position < positions; ++position) {
      table[position * head_size + i] = static_cast<float>(std::cos(position * frequency));
      table[position * head_size + i + 1] = static_cast<float>(std::sin(position * frequency));
    }
  }
  return Tensor::of(shape, table);
}

Var rope(const Var& x, const Tensor& table) {
  require_real("rope", x, 2);
  require(table && table.shape().rank() == 2, "rope: the table must be [positions, head size], got {}",
          table.shape());
  const Index head_size = table.size(1);
  require_rope_table("rope", table, x.shape()[-2], head_size);
  require(x.shape()[-1] % head_size == 0, "rope: {} does not hold whole heads of size {}", x.shape(),
          head_size);
  require_beside("rope", x.value(), table);
  // A rotation's transpose is its inverse.
  return record(turned(x.value(), table, false), {x},
                [x, table](const Tensor& dy) { add_gradient(x, turned(dy, table, true)); });
}

}  // namespace gyre
