#include "lab/bench/yardstick.hpp"

#include <algorithm>

namespace gyre::lab {

using kernels::as_matrices;
using kernels::View;

Columns::Columns(const View& view) : is_transposed(view.row_stride != 1) {
  const View stored = is_transposed ? view.transposed() : view;
  rows = stored.rows;
  cols = stored.cols;
  leading = std::max(stored.col_stride, rows);
}

kernels::Gemm by_columns(const kernels::Gemm& op) {
  if (op.c.row_stride == 1) return op;
  kernels::Gemm transpose = op;
  transpose.c = op.c.transposed();
  transpose.a = op.b.transposed();
  transpose.b = op.a.transposed();
  transpose.addend = op.addend.transposed();
  return transpose;
}

void iterate_densely(const kernels::NewtonSchulz& op, Device device, DType dtype,
                     FunctionRef<void(const View& x)> start, void (*multiply)(const kernels::Gemm&)) {
  const Index count = op.x.count, size = op.x.wide().rows;
  const Tensor first = Tensor::empty({count, op.x.rows, op.x.cols}, dtype, device), second = first.empty_like();
  const Tensor square = first.empty_like({count, size, size}, dtype), other_square = square.empty_like();
  View x = as_matrices(first), next = as_matrices(second);
  const View gram = as_matrices(square), polynomial = as_matrices(other_square);
  start(x);
  for (const kernels::Quintic& given : op.steps) {
    const kernels::Quintic step = given.in(op.precision);
    const float a = step.a, b = step.b, c = step.c;
    multiply({.c = gram, .a = x.wide(), .b = x.wide().transposed()});
    multiply({.c = polynomial, .a = gram, .b = gram, .alpha = c, .addend = gram, .beta = b});
    multiply({.c = next.wide(), .a = polynomial, .b = x.wide(), .addend = x.wide(), .beta = a});
    std::swap(x, next);
  }
  kernels::on(device).map({.op = kernels::MapOp::scale, .out = op.out, .a = x});
}

}  // namespace gyre::lab
