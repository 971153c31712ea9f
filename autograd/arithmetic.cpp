#include "autograd/arithmetic.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/function_ref.hpp"

namespace gyre {
namespace {

using kernels::MapOp;
using kernels::View;

constexpr int operand_count = 3;
constexpr int view_axes = 3;
using Operands = std::array<Tensor, operand_count>;
using Views = std::array<View, operand_count>;

/// Axes are counted from the end, from 1. Those that a shape lacks have size 1.
Index size_from_end(const Shape& shape, int axis) { return axis <= shape.rank() ? shape[-axis] : 1; }

/// Neighbouring axes that every operand either spans or repeats alike, merged into one.
struct Run {
  Index size = 1;
  std::array<bool, operand_count> is_spanned{};

  Index size_in(int operand) const { return is_spanned[operand] ? size : 1; }
};
using Runs = std::array<Run, Shape::max_rank>;

/// Innermost first.
Runs runs_of(const Shape& whole, const Operands& operands) {
  Runs runs;
  int count = 0;
  for (int axis = 1; axis <= whole.rank(); ++axis) {
    Run run{.size = whole[-axis]};
    if (run.size == 1) continue;
    for (int i = 0; i < operand_count; ++i) run.is_spanned[i] = size_from_end(operands[i].shape(), axis) != 1;
    if (count > 0 && runs[count - 1].is_spanned == run.is_spanned) {
      runs[count - 1].size *= run.size;
    } else {
      runs[count++] = run;
    }
  }
  return runs;
}

/// An operand's innermost runs, at one position of the outer ones.
View part_of(const Tensor& tensor, int operand, const Runs& runs, Index position) {
  if (!tensor) return {};
  View part = View::dense(tensor.address(), tensor.dtype(), runs[2].size_in(operand), runs[1].size_in(operand),
                          runs[0].size_in(operand));
  Index offset = 0, stride = part.size();
  for (const Run& run : std::span(runs).subspan(view_axes)) {
    if (run.is_spanned[operand]) offset += position % run.size * stride;
    stride *= run.size_in(operand);
    position /= run.size;
  }
  part.data = part.at(0, 0, offset);
  return part;
}

/// Covers operands that broadcast to `whole` with views. Up to three runs, that takes one call.
void for_each_part(const Shape& whole, const Operands& operands, FunctionRef<void(const Views&)> work) {
  if (whole.elements() == 0) return;
  const Runs runs = runs_of(whole, operands);
  const Index parts = whole.elements() / (runs[0].size * runs[1].size * runs[2].size);
  for (Index position = 0; position < parts; ++position) {
    Views views;
    for (int i = 0; i < operand_count; ++i) views[i] = part_of(operands[i], i, runs, position);
    work(views);
  }
}

void require_broadcasts(std::string_view op, const Shape& part, const Shape& whole) {
  for (int axis = 1; axis <= part.rank(); ++axis) {
    require(part[-axis] == 1 || part[-axis] == size_from_end(whole, axis), "{}: {} does not broadcast to {}",
            op, part, whole);
  }
}

}  // namespace

Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b) {
  Shape both = a.rank() >= b.rank() ? a : b;
  for (int axis = 1; axis <= both.rank(); ++axis) {
    const Index in_a = size_from_end(a, axis), in_b = size_from_end(b, axis);
    require(in_a == in_b || in_a == 1 || in_b == 1, "{}: shapes {} and {} do not broadcast", op, a, b);
    both = both.with(-axis, in_a == 1 ? in_b : in_a);
  }
  return both;
}

Tensor compute(const Elementwise& formula) {
  const Shape shape = broadcast_shape("compute", formula.a.shape(), formula.b.shape());
  Tensor out = formula.a.empty_like(shape, formula.a.dtype());
  compute_into(out, formula);
  return out;
}

void compute_into(const Tensor& out, const Elementwise& formula, bool accumulate) {
  for (const Tensor* operand : {&formula.a, &formula.b}) {
    require_beside("compute", out, *operand);
    require_broadcasts("compute", operand->shape(), out.shape());
  }
  for_each_part(out.shape(), {out, formula.a, formula.b}, [&](const Views& views) {
    kernels::on(out).map({.op = formula.op,
                          .out = views[0],
                          .a = views[1],
                          .b = views[2],
                          .alpha = formula.alpha,
                          .beta = formula.beta,
                          .accumulate = accumulate});
  });
}

void fill(const Tensor& tensor, float value) { compute_into(tensor, {.op = MapOp::fill, .alpha = value}); }

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor out = tensor.empty_like(tensor.shape(), dtype);
  compute_into(out, {MapOp::scale, tensor});
  return out;
}

Tensor sum_to(const Shape& shape, const Tensor& tensor, float alpha) {
  require_broadcasts("sum_to", shape, tensor.shape());
  Tensor out = tensor.empty_like(shape, DType::f32);
  fill(out, 0);
  for_each_part(tensor.shape(), {out, tensor}, [&](const Views& views) {
    kernels::on(out).reduce(
        {.op = kernels::ReduceOp::sum, .out = views[0], .a = views[1], .alpha = alpha, .accumulate = true});
  });
  return out;
}

void require_real(std::string_view op, const Var& x, int least_rank) {
  require(x && x.value(), "{}: an operand is absent", op);
  require(x.dtype() != DType::i32, "{}: expected f32 or bf16, got i32", op);
  require(x.shape().rank() >= least_rank, "{}: expected rank {} or more, got {}", op, least_rank, x.shape());
}

void require_f32(std::string_view what, const Tensor& tensor, const Shape& shape) {
  require(static_cast<bool>(tensor), "{} must be f32 {}, got none", what, shape);
  require(tensor.dtype() == DType::f32 && tensor.shape() == shape, "{} must be f32 {}, got {} {}", what, shape,
          name_of(tensor.dtype()), tensor.shape());
}

void require_beside(std::string_view op, const Tensor& x, const Tensor& operand) {
  if (operand && operand.device() != x.device()) {
    refuse("{}: one operand is on {} and another on {}; move one with to(device)", op, name_of(x.device()),
           name_of(operand.device()));
  }
}

void require_ids(std::string_view what, const Tensor& ids, Index limit) {
  require(ids && ids.dtype() == DType::i32, "{}s must be i32, got {}", what,
          ids ? name_of(ids.dtype()) : "none");
  const Tensor on_host = ids.to(Device::cpu);
  const auto all = on_host.span<std::int32_t>();
  const auto stray = std::ranges::find_if(all, [&](Index id) { return id < 0 || id >= limit; });
  if (stray != all.end()) refuse("{} {} is outside [0, {})", what, *stray, limit);
}

void require_rope_table(std::string_view op, const Tensor& table, Index positions, Index head_size) {
  require(head_size > 0 && head_size % 2 == 0, "{}: RoPE needs an even head size, got {}", op, head_size);
  const Shape& shape = table.shape();
  require(table.dtype() == DType::f32 && shape.rank() == 2 && shape[0] >= positions && shape[1] == head_size,
          "{}: the RoPE table must be f32 [{} or more, {}], got {} {}", op, positions, head_size,
          name_of(table.dtype()), shape);
}

}  // namespace gyre
