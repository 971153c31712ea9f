#include <limits>

#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::MapOp;

Tensor unary(std::string_view name, MapOp op, const Var& x, float alpha = 1, float beta = 1) {
  require_real(name, x);
  return compute({op, x.value(), {}, alpha, beta});
}

Tensor binary(std::string_view name, MapOp op, const Var& a, const Var& b, float beta = 1) {
  require_real(name, a);
  require_real(name, b);
  require_beside(name, a.value(), b);
  Tensor y = a.value().empty_like(broadcast_shape(name, a.shape(), b.shape()), a.dtype());
  compute_into(y, {op, a.value(), b.value(), 1, beta});
  return y;
}

/// An element that was broadcast gets the sum of its copies' gradients.
void add_broadcast_gradient(const Var& input, Tensor gradient) {
  if (!input.tracked()) return;
  if (gradient.shape() != input.shape()) gradient = sum_to(input.shape(), gradient);
  add_gradient(input, std::move(gradient));
}

void add_computed_gradient(const Var& input, const Elementwise& formula) {
  if (input.tracked()) add_broadcast_gradient(input, compute(formula));
}

}  // namespace

Var operator+(const Var& a, const Var& b) {
  return record(binary("add", MapOp::combine, a, b), {a, b}, [a, b](Tensor dy) {
    add_broadcast_gradient(b, dy);
    add_broadcast_gradient(a, std::move(dy));
  });
}

Var operator-(const Var& a, const Var& b) {
  return record(binary("subtract", MapOp::combine, a, b, -1), {a, b}, [a, b](Tensor dy) {
    add_computed_gradient(b, {.op = MapOp::scale, .a = dy, .alpha = -1});
    add_broadcast_gradient(a, std::move(dy));
  });
}

Var operator*(const Var& a, const Var& b) {
  return record(binary("multiply", MapOp::multiply, a, b), {a, b}, [a, b](const Tensor& dy) {
    add_computed_gradient(a, {MapOp::multiply, dy, b.value()});
    add_computed_gradient(b, {MapOp::multiply, dy, a.value()});
  });
}

Var operator/(const Var& a, const Var& b) {
  const Tensor y = binary("divide", MapOp::divide, a, b);
  return record(y, {a, b}, [a, b, y](const Tensor& dy) {
    Tensor da = compute({MapOp::divide, dy, b.value()});
    add_computed_gradient(b, {MapOp::multiply, da, y, -1});  // −dy·a/b² = −da·y
    add_broadcast_gradient(a, std::move(da));
  });
}

Var operator*(float factor, const Var& x) {
  return record(unary("scale", MapOp::scale, x, factor), {x}, [x, factor](const Tensor& dy) {
    add_computed_gradient(x, {.op = MapOp::scale, .a = dy, .alpha = factor});
  });
}

Var cast(const Var& x, DType dtype) {
  require_real("cast", x);
  require(dtype != DType::i32, "cast: the result must be f32 or bf16, got i32");
  if (x.dtype() == dtype) return x;
  return record(converted(x.value(), dtype), {x}, [x](Tensor dy) { add_gradient(x, std::move(dy)); });
}

Var exp(const Var& x) {
  const Tensor y = unary("exp", MapOp::exp, x);
  return record(y, {x}, [x, y](const Tensor& dy) { add_computed_gradient(x, {MapOp::multiply, dy, y}); });
}

Var log(const Var& x) {
  return record(unary("log", MapOp::log, x), {x},
                [x](const Tensor& dy) { add_computed_gradient(x, {MapOp::divide, dy, x.value()}); });
}

Var sqrt(const Var& x) {
  const Tensor y = unary("sqrt", MapOp::sqrt, x);
  return record(y, {x}, [x, y](const Tensor& dy) { add_computed_gradient(x, {MapOp::divide, dy, y, 0.5F}); });
}

Var tanh(const Var& x) {
  const Tensor y = unary("tanh", MapOp::tanh, x);
  return record(y, {x}, [x, y](const Tensor& dy) { add_computed_gradient(x, {MapOp::tanh_backward, y, dy}); });
}

Var relu(const Var& x) {
  return record(unary("relu", MapOp::clamp, x, 0, std::numeric_limits<float>::infinity()), {x},
                [x](const Tensor& dy) { add_computed_gradient(x, {MapOp::relu_backward, x.value(), dy}); });
}

Var gelu(const Var& x) {
  return record(unary("gelu", MapOp::gelu, x), {x},
                [x](const Tensor& dy) { add_computed_gradient(x, {MapOp::gelu_backward, x.value(), dy}); });
}

Var softmax(const Var& x, int axis) {
  require_real("softmax", x, 1);
  const Shape& shape = x.shape();
  const int position = shape.position(axis);
  const auto along_rows = [&](const Tensor& tensor) {
    return kernels::as_matrices(tensor.reshape(
        {shape.product(0, position), tensor.size(axis), shape.product(position + 1, shape.rank())}));
  };
  // Any shift gives the same result, so the one that prevents overflow needs no gradient.
  const Tensor peak = x.value().empty_like(shape.with(axis, 1), DType::f32);
  kernels::on(peak).reduce({kernels::ReduceOp::max, along_rows(peak), along_rows(x.value())});
  const Var powers = exp(cast(x, DType::f32) - Var(peak));
  return powers / sum(powers, axis);
}

}  // namespace gyre
