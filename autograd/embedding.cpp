#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {

using kernels::as_rows;

Var embedding(const Var& table, const Tensor& ids) {
  require_real("embedding", table);
  require(table.dtype() == DType::f32 && table.shape().rank() == 2,
          "embedding: the table must be f32 [vocabulary, width], got {} {}", name_of(table.dtype()),
          table.shape());
  require_ids("embedding: id", ids, table.shape()[0]);

  const Tensor rows = ids.to(table.device());
  const Tensor y = table.value().empty_like(ids.shape().appended(table.shape()[1]), DType::f32);
  kernels::on(y).embedding({as_rows(y), as_rows(table.value()), rows.data<std::int32_t>()});
  return record(y, {table}, [table, rows](const Tensor& dy) {
    const GradientSlot dtable = gradient_slot(table);
    if (!dtable.accumulate) fill(dtable.tensor, 0);
    kernels::on(dy).embedding_backward({as_rows(dtable.tensor), as_rows(dy), rows.data<std::int32_t>()});
  });
}

}  // namespace gyre
