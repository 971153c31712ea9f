#include "kernels/parity/operands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "kernels/reference/reference.hpp"

namespace gyre::kernels::parity {
namespace {

using reference::for_each_element;

/// The same place in another copy of the memory.
View moved(View view, const Tensor& from, const Tensor& to) {
  view.data = as_flat(to).at(0, 0) + (view.at(0, 0) - from.bytes().data());
  return view;
}

Tensor copy_on(Device device, const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype(), device);
  copy.copy_from(tensor);
  return copy;
}

}  // namespace

View Operands::add(const OperandSpec& spec, bool is_output, const View& values) {
  const bool by_columns = spec.layout == Layout::padded_columns, odd = alignment_ == Alignment::odd;
  const Index lines = by_columns ? spec.cols : spec.rows, length = by_columns ? spec.rows : spec.cols;
  const Index margin = odd ? 67 : 64;
  const Index stride = spec.layout == Layout::dense ? length : round_up(length + 3, odd ? 1 : 8);
  const Tensor original = Tensor::empty({spec.count * lines * stride + 2 * margin}, spec.dtype);
  std::ranges::fill(original.bytes(), std::byte{0xFF});  // NaN in either dtype.
  View view =
      View::dense(&original.bytes()[margin * size_of(spec.dtype)], spec.dtype, spec.count, lines, stride)
          .col_range(0, length);
  if (by_columns) view = view.transposed();

  // Drawing is slow, so a large operand repeats, with a prime period that no index error is likely to match.
  const Index period = std::min<Index>(view.size(), 100'003);
  const std::vector<float> draws = Random(operands_.size()).normal({period}, spec.deviation).values();
  Index next = 0;
  for_each_element(view, [&](Index m, Index i, Index j) {
    reference::put(view, m, i, j,
                   values ? reference::get(values, m, i, j) : spec.mean + draws[next++ % period]);
  });
  operands_.push_back({copy_on(device_, original), original, view, is_output});
  return moved(view, original, operands_.back().memory);
}

View Operands::input_from(const View& values) {
  return add({values.rows, values.cols, values.dtype, Layout::padded_rows, values.count}, false, values);
}

float* Operands::input_row_from(const float* values, Index size) {
  return input_from(View::dense(const_cast<float*>(values), DType::f32, 1, 1, size)).at<float>(0, 0);
}

const std::int32_t* Operands::ids(Index count, Index limit) {
  std::vector<std::int32_t> ids(count);
  for (Index i = 0; i < count; ++i) ids[i] = static_cast<std::int32_t>(Random(ids_.size() + 1).below(limit, i));
  return as_flat(ids_.emplace_back(copy_on(device_, Tensor::of_ids({count}, ids)))).at<std::int32_t>(0, 0);
}

std::vector<std::vector<float>> Operands::collect_outputs() const {
  std::vector<std::vector<float>> outputs;
  for (const Operand& operand : operands_) {
    const Tensor memory = copy_on(Device::cpu, operand.memory);
    const View view = moved(operand.view, operand.original, memory);
    if (operand.is_output) {
      std::vector<float>& values = outputs.emplace_back();
      for_each_element(view, [&](Index m, Index i, Index j) {
        values.push_back(static_cast<float>(reference::get(view, m, i, j)));
        std::memcpy(view.at(m, i, j), operand.view.at(m, i, j), size_of(view.dtype));
      });
    }
    if (!std::ranges::equal(operand.original.bytes(), memory.bytes())) throw Error("wrote outside its outputs");
  }
  return outputs;
}

}  // namespace gyre::kernels::parity
