#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"

namespace gyre::kernels::GYRE_ISA {

void embedding(const Embedding& op) {
  parallel_ranges(op.out.rows, row_grain(op.out.cols), [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      const float* entry = op.table.at<float>(0, op.ids[row]);
      with_elements(op.out, row, 0, [&](auto* out) {
        for_each_vector(op.out.cols,
                        [&](Index i, auto extent) { store(out + i, load(entry + i, extent), extent); });
      });
    }
  });
}

// Rows can share an id, so threads divide the columns.
void embedding_backward(const EmbeddingBackward& op) {
  parallel_ranges(op.dout.cols, round_up(row_grain(op.dout.rows), 64), [&](Index first, Index last) {
    for (Index row = 0; row < op.dout.rows; ++row) {
      float* entry = op.dtable.at<float>(0, op.ids[row], first);
      with_elements(op.dout, row, first, [&](const auto* dout) {
        for_each_vector(last - first, [&](Index i, auto extent) {
          store(entry + i, load(entry + i, extent) + load(dout + i, extent), extent);
        });
      });
    }
  });
}

}  // namespace gyre::kernels::GYRE_ISA
