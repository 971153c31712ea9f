#include <limits>

#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"

namespace gyre {

// Made of simple ops, so it needs no backward of its own. kernels::NewtonSchulz is the same function, fused.
Var newton_schulz(const Var& matrices, std::span<const kernels::Quintic> steps) {
  require_real("newton_schulz", matrices, 2);
  if (matrices.shape()[-2] > matrices.shape()[-1]) return transpose(newton_schulz(transpose(matrices), steps));

  const Var keeps_zero_at_zero(Tensor::full({}, std::numeric_limits<float>::min()).to(matrices.device()));
  Var x = matrices / (frobenius_norm(matrices) + keeps_zero_at_zero);
  for (const kernels::Quintic& given : steps) {
    const kernels::Quintic step = given.in(matrices.dtype());
    const Var gram = matmul(x, transpose(x));
    x = step.a * x + matmul(step.b * gram + step.c * matmul(gram, gram), x);
  }
  return x;
}

}  // namespace gyre
