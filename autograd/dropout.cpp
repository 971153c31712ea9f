#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {

Var dropout(const Var& x, float rate, Random random, Index first_draw) {
  require_real("dropout", x);
  require(rate >= 0 && rate < 1, "dropout: the rate must be in [0, 1), got {}", rate);
  if (rate == 0) return x;
  // No mask is saved: the backward makes the same draws again.
  const auto drop = [=](const Tensor& in) {
    Tensor out = in.empty_like();
    kernels::on(out).dropout({kernels::as_flat(out), kernels::as_flat(in), rate, random, first_draw});
    return out;
  };
  return record(drop(x.value()), {x}, [x, drop](const Tensor& dy) { add_gradient(x, drop(dy)); });
}

}  // namespace gyre
