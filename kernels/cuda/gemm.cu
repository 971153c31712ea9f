#include <limits>
#include <optional>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/gemm.cuh"

// Brings any Gemm into the form that the kernels take, and chooses among them. An operand of another dtype or
// alignment is copied first. That copy is also all there is to packing.

namespace gyre::kernels::cuda {
namespace {

bool is_ready(const View& operand, DType precision) {
  const View rows = Factor::of(operand).view;
  return operand.size() == 0 || (rows.dtype == precision && has_aligned_rows(rows, 16 / size_of(precision)));
}

/// Where the copy of an operand lies: the same way round, in lines that are padded to 128 bytes.
View copy_layout(void* data, const View& operand, DType precision) {
  const bool by_rows = Factor::of(operand).contiguous == Contiguous::depth;
  const View lines = by_rows ? operand : operand.transposed();
  const View copy =
      View::dense(data, precision, lines.count, lines.rows, round_up(lines.cols, 128 / size_of(precision)))
          .col_range(0, lines.cols);
  return by_rows ? copy : copy.transposed();
}

/// The operand itself or a copy of it: the one at `packed`, or a new one in `scratch`.
View ready(const View& operand, DType precision, const void* packed, std::optional<Block>& scratch) {
  if (is_ready(operand, precision)) return operand;
  if (packed != nullptr) return copy_layout(const_cast<void*>(packed), operand, precision);
  void* data = scratch.emplace(packed_bytes(operand, precision), Device::cuda).data();
  pack_right({data, operand, precision});
  return copy_layout(data, operand, precision);
}

}  // namespace

Index packed_bytes(const View& b, DType precision) {
  if (is_ready(b, precision)) return 0;
  return b.count * copy_layout(nullptr, b, precision).matrix_stride * size_of(precision);
}

void pack_right(const PackRight& op) {
  if (is_ready(op.b, op.precision)) return;
  const View copy = copy_layout(op.packed, op.b, op.precision);
  map({.op = MapOp::scale, .out = Factor::of(copy).view, .a = Factor::of(op.b).view});
}

void gemm(const Gemm& op) {
  if (op.c.size() == 0) return;
  constexpr Index longest = std::numeric_limits<int>::max() / 2;
  require(std::max({op.c.count, op.c.rows, op.c.cols, op.a.cols}) <= longest,
          "gemm: on a GPU no size may pass {}, got {} of [{}, {}] x [{}, {}]", longest, op.c.count, op.a.rows,
          op.a.cols, op.b.rows, op.b.cols);
  std::optional<Block> left, right;
  Gemm product = op;
  product.a = ready(op.a, op.precision, nullptr, left);
  product.b = ready(op.b, op.precision, op.packed_b, right);
  if (op.c.col_stride != 1 && op.c.cols != 1) {  // cᵀ = bᵀ·aᵀ
    std::swap(product.a, product.b);
    for (View* view : {&product.c, &product.a, &product.b, &product.addend, &product.slope, &product.gate}) {
      *view = view->transposed();
    }
  }
  (suits_warpgroups(product) ? multiply_by_warpgroups : multiply_by_bricks)(product);
}

}  // namespace gyre::kernels::cuda
