#pragma once

#include <string_view>

#include "autograd/var.hpp"
#include "kernels/backend.hpp"

// What ops share: kernels on whole tensors of any rank, which record nothing, and the checks of operands.

namespace gyre {

/// A kernels::Map on tensors, whose shapes broadcast as in NumPy.
struct Elementwise {
  kernels::MapOp op;
  Tensor a, b;
  float alpha = 1;
  float beta = 1;
};

/// The shape that both broadcast to. Refuses, in the op's name, shapes that have none.
Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b);

/// A new tensor in a's dtype.
Tensor compute(const Elementwise& formula);
/// The operands broadcast to `out`, which may be one of them.
void compute_into(const Tensor& out, const Elementwise& formula, bool accumulate = false);

void fill(const Tensor& tensor, float value);
/// The tensor itself, if it has that dtype already.
Tensor converted(const Tensor& tensor, DType dtype);

/// The reverse of broadcasting: alpha · the sums over the axes that `shape` lacks or has at size 1, in f32.
Tensor sum_to(const Shape& shape, const Tensor& tensor, float alpha = 1);

/// Refuses, in the op's name, an operand that is absent, holds integers or has too few axes.
void require_real(std::string_view op, const Var& x, int least_rank = 0);
/// Refuses an operand that is not exactly f32 of this shape. `what` names the op and the operand.
void require_f32(std::string_view what, const Tensor& tensor, const Shape& shape);
/// Refuses an operand that is on another device than x. An absent one passes.
void require_beside(std::string_view op, const Tensor& x, const Tensor& operand);
inline void require_beside(std::string_view op, const Tensor& x, const Var& operand) {
  if (operand) require_beside(op, x, operand.value());
}
/// Refuses ids that are not i32 within [0, limit). The host reads them, so it must wait for ids on a GPU.
void require_ids(std::string_view what, const Tensor& ids, Index limit);
/// Refuses a table that cannot turn this many positions of heads of this size.
void require_rope_table(std::string_view op, const Tensor& table, Index positions, Index head_size);

}  // namespace gyre
