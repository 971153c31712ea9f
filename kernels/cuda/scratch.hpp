#pragma once

#include "core/memory.hpp"
#include "kernels/view.hpp"

namespace gyre::kernels::cuda {

/// Matrices whose rows start on 128 bytes, as Gemm reads them in place.
struct Scratch {
  Block block;
  View view;

  Scratch(DType dtype, Index count, Index rows, Index cols)
      : block(count * rows * padded(cols) * size_of(dtype), Device::cuda),
        view(View::dense(block.data(), dtype, count, rows, padded(cols)).col_range(0, cols)) {}

  static Index padded(Index cols) { return round_up(cols, 64); }
};

}  // namespace gyre::kernels::cuda
