#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::View;

/// Entries [first, first + count) of an axis as rows, between the axes before it and those after.
View entries(const Tensor& tensor, int axis, Index first, Index count) {
  const Shape& shape = tensor.shape();
  const int position = shape.position(axis);
  return View::dense(tensor.address(), tensor.dtype(), shape.product(0, position), shape[position],
                     shape.product(position + 1, shape.rank()))
      .row_range(first, count);
}

void copy(Device device, const View& to, const View& from, bool accumulate = false) {
  kernels::on(device).map({.op = kernels::MapOp::scale, .out = to, .a = from, .accumulate = accumulate});
}

Tensor transposed(const Tensor& x) {
  Tensor y = x.empty_like(x.shape().with(-2, x.size(-1)).with(-1, x.size(-2)), x.dtype());
  copy(y.device(), kernels::as_matrices(y), kernels::as_matrices(x).transposed());
  return y;
}

Tensor sliced(const Tensor& x, int axis, Index first, Index count) {
  Tensor y = x.empty_like(x.shape().with(axis, count), x.dtype());
  copy(y.device(), entries(y, axis, 0, count), entries(x, axis, first, count));
  return y;
}

}  // namespace

Var reshape(const Var& x, const Shape& shape) {
  require_real("reshape", x);
  return record(x.value().reshape(shape), {x}, [x](Tensor dy) {
    dy = dy.reshape(x.shape());
    add_gradient(x, std::move(dy));
  });
}

Var transpose(const Var& x) {
  require_real("transpose", x, 2);
  return record(transposed(x.value()), {x}, [x](const Tensor& dy) { add_gradient(x, transposed(dy)); });
}

Var slice(const Var& x, int axis, Index first, Index count) {
  require_real("slice", x);
  require(first >= 0 && count >= 0 && count <= x.shape()[axis] - first,
          "slice: {} entries from {} do not fit in axis {} of {}", count, first, axis, x.shape());
  return record(sliced(x.value(), axis, first, count), {x}, [=](const Tensor& dy) {
    const GradientSlot dx = gradient_slot(x);
    if (!dx.accumulate) fill(dx.tensor, 0);
    copy(dy.device(), entries(dx.tensor, axis, first, count), entries(dy, axis, 0, count), true);
  });
}

Var concatenate(const Var& a, const Var& b, int axis) {
  require_real("concatenate", a);
  require_real("concatenate", b);
  require_beside("concatenate", a.value(), b);
  require(a.shape().rank() == b.shape().rank() && a.shape().with(axis, 1) == b.shape().with(axis, 1),
          "concatenate: {} and {} differ outside axis {}", a.shape(), b.shape(), axis);
  const Index in_a = a.shape()[axis], in_b = b.shape()[axis];
  const Tensor y = a.value().empty_like(a.shape().with(axis, in_a + in_b), a.dtype());
  copy(y.device(), entries(y, axis, 0, in_a), entries(a.value(), axis, 0, in_a));
  copy(y.device(), entries(y, axis, in_a, in_b), entries(b.value(), axis, 0, in_b));
  return record(y, {a, b}, [=](const Tensor& dy) {
    if (a.tracked()) add_gradient(a, sliced(dy, axis, 0, in_a));
    if (b.tracked()) add_gradient(b, sliced(dy, axis, in_a, in_b));
  });
}

Var alias(const Var& weight) {
  require_real("alias", weight);
  Var same = reshape(weight, weight.shape());
  same.node().packed_forward = weight.node().packed_forward;
  same.node().packed_backward = weight.node().packed_backward;
  same.node().packed_precision = weight.node().packed_precision;
  return same;
}

}  // namespace gyre
