#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

/// (x, y) → (x·cos − y·sin, y·cos + x·sin), for one head of consecutive rows.
template <class From, class To>
void turn_rows(const Rope& op, const From* x, To* out, Index first_row, Index rows) {
  const Vec signs =
      shuffle(splat(-1), splat(1), [](int i) { return i % 2 * lanes; }) * (op.inverse ? -1.F : 1.F);
  const float* table = op.table.at<float>(0, first_row);
  const Index x_stride = op.x.row_stride, out_stride = op.out.row_stride, table_stride = op.table.row_stride;
  for_each_vector(op.table.cols, [&](Index i, auto extent) {
#pragma GCC unroll 4
    for (Index row = 0; row < rows; ++row) {
      const Vec pairs = load(x + row * x_stride + i, extent),
                angles = load(table + row * table_stride + i, extent);
      const Vec cosines = shuffle(angles, angles, [](int lane) { return lane & ~1; });
      const Vec sines = shuffle(angles, angles, [](int lane) { return lane | 1; }) * signs;
      const Vec swapped = shuffle(pairs, pairs, [](int lane) { return lane ^ 1; });
      store(out + row * out_stride + i, pairs * cosines + swapped * sines, extent);
    }
  });
}

}  // namespace

void rope(const Rope& op) {
  constexpr Index block = 64;
  const Index blocks = ceil_div(op.x.rows, block);
  const auto turn_block = [&](Index i) {
    const Index sequence = i / blocks, row = i % blocks * block;
    for (Index col = 0; col < op.x.cols; col += op.table.cols) {
      with_elements(op.x.matrix(sequence), row, col, [&](const auto* x) {
        with_elements(op.out.matrix(sequence), row, col,
                      [&](auto* out) { turn_rows(op, x, out, row, std::min(block, op.x.rows - row)); });
      });
    }
  };
  parallel_for(op.x.count * blocks, turn_block, op.x.size() >= 2 * streaming_grain);
}

}  // namespace gyre::kernels::GYRE_ISA
