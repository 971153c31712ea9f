#include "kernels/view.hpp"

#include <algorithm>

#include "core/tensor.hpp"

namespace gyre::kernels {
namespace {

/// Cuts the axes into three runs, at two places counted from the end.
View grouped(const Tensor& tensor, int matrix_axes, int row_axes) {
  if (!tensor) return {};
  const Shape& shape = tensor.shape();
  const int first_row_axis = std::max(shape.rank() - matrix_axes, 0);
  const int first_col_axis = std::max(shape.rank() - row_axes, 0);
  return View::dense(tensor.address(), tensor.dtype(), shape.product(0, first_row_axis),
                     shape.product(first_row_axis, first_col_axis),
                     shape.product(first_col_axis, shape.rank()));
}

}  // namespace

View as_matrices(const Tensor& tensor) { return grouped(tensor, 2, 1); }
View as_rows(const Tensor& tensor) { return grouped(tensor, Shape::max_rank, 1); }
View as_flat(const Tensor& tensor) { return grouped(tensor, Shape::max_rank, Shape::max_rank); }

void lengthen_rows(std::initializer_list<View*> views) {
  const auto all = [&](const auto& holds) {
    for (const View* view : views) {
      if (*view && !holds(*view)) return false;
    }
    return true;
  };
  const View& lead = **views.begin();
  if (lead.cols == 1 || (lead.col_stride != 1 && lead.row_stride == 1 && lead.rows > 1)) {
    for (View* view : views) *view = view->transposed();
  }
  for (int round = 0; round < 2; ++round) {
    if (!all([](const View& v) { return v.rows == 1 || v.row_stride == v.cols * v.col_stride; })) return;
    for (View* v : views)
      *v = {v->data, v->dtype, 1, v->count, v->rows * v->cols, 0, v->matrix_stride, v->col_stride};
  }
}

}  // namespace gyre::kernels
