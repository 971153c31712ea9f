#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {

using kernels::as_rows;

Var layer_norm(const Var& x, const Norm& norm, std::optional<DType> dtype) {
  require_real("layer_norm", x, 1);
  const Index width = x.shape()[-1];
  require(width > 0, "layer_norm: the last axis of {} is empty", x.shape());
  require_f32("layer_norm: the gain", norm.gain ? norm.gain.value() : Tensor(), {width});
  require_f32("layer_norm: the shift", norm.shift ? norm.shift.value() : Tensor(), {width});
  for (const Var* operand : {&norm.gain, &norm.shift}) require_beside("layer_norm", x.value(), *operand);
  require(norm.epsilon >= 0, "layer_norm: epsilon must not be negative, got {}", norm.epsilon);
  require(dtype != DType::i32, "layer_norm: the result must be f32 or bf16, got i32");

  const Tensor y = x.value().empty_like(x.shape(), dtype.value_or(x.dtype()));
  const Tensor moments = y.empty_like(x.shape().with(-1, 2), DType::f32);
  kernels::on(y).layer_norm({.y = as_rows(y),
                             .x = as_rows(x.value()),
                             .gain = norm.gain.value().data(),
                             .shift = norm.shift.value().data(),
                             .moments = moments.data(),
                             .epsilon = norm.epsilon});
  return record(y, {x, norm.gain, norm.shift}, [x, norm, moments, width](const Tensor& dy) {
    // The kernel always writes dx. In a pre-norm block it adds to what the residual path has left there.
    const GradientSlot dx = x.tracked() ? gradient_slot(x) : GradientSlot{x.value().empty_like(), false};
    const Tensor affine_gradients = dy.empty_like({2, width}, DType::f32);
    kernels::on(dy).layer_norm_backward({.dx = as_rows(dx.tensor),
                                         .affine_gradients = affine_gradients.data(),
                                         .dy = as_rows(dy),
                                         .x = as_rows(x.value()),
                                         .gain = norm.gain.value().data(),
                                         .moments = moments.data(),
                                         .accumulate = dx.accumulate});
    add_gradient(norm.gain, affine_gradients[0]);
    add_gradient(norm.shift, affine_gradients[1]);
  });
}

}  // namespace gyre
