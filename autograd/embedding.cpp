#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::as_rows;

/// The ids, beside the table.
Tensor checked_ids(const std::string& op, const Var& table, const Tensor& ids) {
  require_real(op, table);
  require(table.dtype() == DType::f32 && table.shape().rank() == 2,
          "{}: the table must be f32 [vocabulary, width], got {} {}", op, name_of(table.dtype()),
          table.shape());
  require_ids(op + ": id", ids, table.shape()[0]);
  return ids.to(table.device());
}

Tensor gathered(const Tensor& table, const Tensor& ids, DType dtype) {
  Tensor rows = table.empty_like(ids.shape().appended(table.size(1)), dtype);
  kernels::on(rows).embedding({as_rows(rows), as_rows(table), ids.data<std::int32_t>()});
  return rows;
}

void scatter(const Tensor& table, const Tensor& ids, const Tensor& rows) {
  kernels::on(rows).embedding_backward({as_rows(table), as_rows(rows), ids.data<std::int32_t>()});
}

}  // namespace

Var embedding(const Var& table, const Tensor& ids, DType dtype) {
  require(dtype != DType::i32, "embedding: the result must be f32 or bf16, got i32");
  const Tensor places = checked_ids("embedding", table, ids);
  return record(gathered(table.value(), places, dtype), {table}, [table, places](const Tensor& dy) {
    const GradientSlot dtable = gradient_slot(table);
    if (!dtable.accumulate) fill(dtable.tensor, 0);
    scatter(dtable.tensor, places, dy);
  });
}

Var add_to_rows(const Var& table, const Tensor& ids, const Var& rows) {
  const Tensor places = checked_ids("add_to_rows", table, ids);
  require_real("add_to_rows", rows);
  require_beside("add_to_rows", table.value(), rows);
  require(rows.shape() == ids.shape().appended(table.shape()[1]),
          "add_to_rows: rows {} do not fit ids {} and a table of {}", rows.shape(), ids.shape(), table.shape());
  const Tensor y = compute({kernels::MapOp::scale, table.value()});
  scatter(y, places, rows.value());
  return record(y, {table, rows}, [table, places, rows](Tensor dy) {
    if (rows.tracked()) add_gradient(rows, gathered(dy, places, rows.dtype()));
    add_gradient(table, std::move(dy));
  });
}

}  // namespace gyre
