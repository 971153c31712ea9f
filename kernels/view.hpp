#pragma once

#include <initializer_list>

#include "core/types.hpp"

namespace gyre {
class Tensor;
}

namespace gyre::kernels {

/// What kernels see of a tensor: `count` matrices of rows × cols, with strides in elements. A stride of 0
/// repeats an element along its axis. A view owns nothing, and one without data is an operand left out.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  Index count = 0;
  Index rows = 0;
  Index cols = 0;
  Index matrix_stride = 0;
  Index row_stride = 0;
  Index col_stride = 0;

  static View dense(void* data, DType dtype, Index count, Index rows, Index cols) {
    return {data, dtype, count, rows, cols, rows * cols, cols, 1};
  }

  explicit operator bool() const { return data != nullptr; }
  Index size() const { return count * rows * cols; }

  template <class T = std::byte>
  T* at(Index matrix, Index row, Index col = 0) const {
    const Index offset = matrix * matrix_stride + row * row_stride + col * col_stride;
    return reinterpret_cast<T*>(static_cast<std::byte*>(data) + offset * size_of(dtype));
  }

  View transposed() const { return {data, dtype, count, cols, rows, matrix_stride, col_stride, row_stride}; }
  /// The transpose, if that has fewer rows.
  View wide() const { return rows > cols ? transposed() : *this; }

  // Parts of an absent view are absent.
  View matrix(Index index) const {
    return {data == nullptr ? data : at(index, 0), dtype, 1, rows, cols, 0, row_stride, col_stride};
  }
  View row_range(Index first, Index length) const {
    return {data == nullptr ? data : at(0, first),
            dtype,
            count,
            length,
            cols,
            matrix_stride,
            row_stride,
            col_stride};
  }
  View col_range(Index first, Index length) const { return transposed().row_range(first, length).transposed(); }

  /// Repeats each axis of size 1 to the size that it has in `target`.
  View broadcast_to(const View& target) const {
    return {data,
            dtype,
            target.count,
            target.rows,
            target.cols,
            count == 1 ? 0 : matrix_stride,
            rows == 1 ? 0 : row_stride,
            cols == 1 && target.cols != 1 ? 0 : col_stride};
  }
};

/// The last two axes as matrices, and the others as their count.
View as_matrices(const Tensor& tensor);
/// One matrix: the last axis as columns, and the others as rows.
View as_rows(const Tensor& tensor);
/// One row of all the elements.
View as_flat(const Tensor& tensor);

/// Makes the rows of equally shaped views as long as their strides allow, and contiguous in the first of them.
void lengthen_rows(std::initializer_list<View*> views);

}  // namespace gyre::kernels
