#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::MapOp;

Var scaled_sum(const Var& x, const Shape& shape, float factor) {
  return record(sum_to(shape, x.value(), factor), {x}, [x, factor](const Tensor& dy) {
    const GradientSlot dx = gradient_slot(x);
    compute_into(dx.tensor, {.op = MapOp::scale, .a = dy, .alpha = factor}, dx.accumulate);
  });
}

Var average(const Var& x, const Shape& shape, Index terms) {
  require(terms > 0, "mean: {} has nothing to average", x.shape());
  return scaled_sum(x, shape, 1.0F / static_cast<float>(terms));
}

}  // namespace

Var sum(const Var& x) {
  require_real("sum", x);
  return scaled_sum(x, {}, 1);
}

Var mean(const Var& x) {
  require_real("mean", x);
  return average(x, {}, x.value().size());
}

Var sum(const Var& x, int axis) {
  require_real("sum", x);
  return scaled_sum(x, x.shape().with(axis, 1), 1);
}

Var mean(const Var& x, int axis) {
  require_real("mean", x);
  return average(x, x.shape().with(axis, 1), x.shape()[axis]);
}

Var frobenius_norm(const Var& x) {
  require_real("frobenius_norm", x, 2);
  const Tensor norm = x.value().empty_like(x.shape().with(-1, 1).with(-2, 1), DType::f32);
  kernels::on(norm).reduce(
      {kernels::ReduceOp::norm, kernels::as_matrices(norm), kernels::as_matrices(x.value())});
  return record(norm, {x}, [x, norm](const Tensor& dnorm) {
    add_gradient(x, compute({MapOp::multiply, compute({MapOp::quotient, x.value(), norm}), dnorm}));
  });
}

}  // namespace gyre
