#include "kernels/parity/operands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "kernels/reference/reference.hpp"

namespace gyre::kernels::parity {

using reference::for_each_element;

View Operands::add(const OperandSpec& spec, bool is_output) {
  constexpr Index margin = 67;
  const bool by_columns = spec.layout == Layout::padded_columns;
  const Index padding = spec.layout == Layout::dense ? 0 : 3;
  const Index lines = by_columns ? spec.cols : spec.rows, length = by_columns ? spec.rows : spec.cols;
  const Tensor memory = Tensor::empty({spec.count * lines * (length + padding) + 2 * margin}, spec.dtype);
  std::ranges::fill(memory.bytes(), std::byte{0xFF});  // NaN in either dtype.
  View view = View::dense(&memory.bytes()[margin * size_of(spec.dtype)], spec.dtype, spec.count, lines,
                          length + padding)
                  .col_range(0, length);
  if (by_columns) view = view.transposed();

  const std::vector<float> values = Random(operands_.size()).normal({view.size()}, spec.deviation).values();
  auto next = values.begin();
  for_each_element(view,
                   [&](Index m, Index i, Index j) { reference::put(view, m, i, j, spec.mean + *next++); });
  operands_.push_back({memory, memory.clone(), view, is_output});
  return view;
}

const std::int32_t* Operands::ids(Index count, Index limit) {
  std::vector<std::int32_t>& ids = ids_.emplace_back(count);
  for (Index i = 0; i < count; ++i) ids[i] = static_cast<std::int32_t>(Random(ids_.size()).below(limit, i));
  return ids.data();
}

void Operands::freeze() {
  for (const Operand& operand : operands_) operand.original.copy_from(operand.memory);
}

std::vector<std::vector<float>> Operands::collect_outputs() const {
  std::vector<std::vector<float>> outputs;
  for (const Operand& operand : operands_) {
    const View& view = operand.view;
    const Tensor expected = operand.original.clone();
    if (operand.is_output) {
      std::vector<float>& values = outputs.emplace_back();
      for_each_element(view, [&](Index m, Index i, Index j) {
        values.push_back(static_cast<float>(reference::get(view, m, i, j)));
        const std::byte* element = view.at(m, i, j);
        std::memcpy(&expected.bytes()[element - operand.memory.bytes().data()], element, size_of(view.dtype));
      });
    }
    if (!std::ranges::equal(expected.bytes(), operand.memory.bytes())) throw Error("wrote outside its outputs");
  }
  return outputs;
}

}  // namespace gyre::kernels::parity
