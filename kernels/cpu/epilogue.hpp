#pragma once

#include "kernels/cpu/math.hpp"
#include "kernels/cpu/microkernel.hpp"
#include "kernels/kernels.hpp"

// All that Gemm does after its sums, a tile at a time while they are still in the L1 cache.

namespace gyre::kernels::GYRE_ISA {

/// A part of c, at most panel_width wide.
struct Tile {
  Index row, col, rows, cols;
};

/// Asks for the tile's operands before its product, which then hides the wait for them.
inline void prefetch_tile(const Gemm& op, const Tile& tile) {
  for (const View* view : {&op.c, &op.addend, &op.gate, &op.slope}) {
    if (!*view) continue;
    with_elements(*view, tile.row, tile.col, [&](const auto* corner) {
      for (Index row = 0; row < tile.rows; ++row) {
        for (Index col = 0; col < panel_width; col += 64 / sizeof *corner) {
          __builtin_prefetch(corner + row * view->row_stride + col);
        }
      }
    });
  }
}

/// Each step runs over all the rows before the next, so an option is tested once, and `whole` rows of tile_rows
/// × panel_width stay in registers between steps.
template <bool whole>
void finish_rows(const Gemm& op, const float* sums, const Tile& tile) {
  Vec values[tile_rows][tile_vectors];
  // Calls body(value, row, col, extent) for each vector.
  const auto for_each = [&](const auto& body) __attribute__((always_inline)) {
    if constexpr (whole) {
#pragma GCC unroll 32
      for (int i = 0; i < tile_rows * tile_vectors; ++i) {
        body(values[i / tile_vectors][i % tile_vectors], i / tile_vectors, i % tile_vectors * lanes, Whole{});
      }
    } else {
      for (Index row = 0; row < tile.rows; ++row) {
        for_each_vector(tile.cols,
                        [&](Index col, auto extent) { body(values[row][col / lanes], row, col, extent); });
      }
    }
  };
  // Calls body(value, elements, extent) with the matching elements of another operand.
  const auto beside = [&](const View& view, const auto& body) __attribute__((always_inline)) {
    with_elements(view, tile.row, tile.col, [&](auto* corner) __attribute__((always_inline)) {
      const Index stride = view.row_stride;
      for_each([&](Vec& value, Index row, Index col, auto extent) {
        body(value, corner + row * stride + col, extent);
      });
    });
  };

  const float alpha = op.alpha, beta = op.beta;
  for_each(
      [&](Vec& value, Index row, Index col, auto) { value = alpha * load(sums + row * panel_width + col); });
  if (op.addend)
    beside(op.addend, [&](Vec& value, auto* addend, auto extent) { value += beta * load(addend, extent); });
  if (op.bias) {
    const float* bias = op.bias.at<float>(0, 0, tile.col);
    for_each([&](Vec& value, Index, Index col, auto extent) { value += load(bias + col, extent); });
  }
  if (op.diagonal != 0) {
    const Vec offsets = lane_numbers() + static_cast<float>(tile.col - tile.row);
    for_each([&](Vec& value, Index row, Index col, auto) {
      value = offsets == static_cast<float>(row - col) ? value + op.diagonal : value;
    });
  }
  const auto activate = [&]<Gelu (*activation)(Vec)>() {
    if (!op.slope) return for_each([&](Vec& value, Index, Index, auto) { value = activation(value).value; });
    beside(op.slope, [&](Vec& value, auto* slope, auto extent) {
      const Gelu result = activation(value);
      store(slope, result.slope, extent);
      value = result.value;
    });
  };
  if (op.gelu && op.gelu_form == GeluForm::tanh) {
    activate.template operator()<tanh_gelu>();
  } else if (op.gelu && op.c.dtype == DType::bf16) {
    activate.template operator()<gelu<DType::bf16>>();
  } else if (op.gelu) {
    activate.template operator()<gelu<DType::f32>>();
  }
  if (op.gate) beside(op.gate, [&](Vec& value, auto* gate, auto extent) { value *= load(gate, extent); });
  beside(op.c, [&](Vec& value, auto* c, auto extent) { store(c, value, extent); });
}

/// Turns a tile's sums, in rows of panel_width, into its part of c.
inline void finish(const Gemm& op, const float* sums, const Tile& tile) {
  for (Index row = 0; row < tile.rows; row += tile_rows) {
    const Tile rows{tile.row + row, tile.col, std::min<Index>(tile_rows, tile.rows - row), tile.cols};
    const bool whole = rows.rows == tile_rows && rows.cols == panel_width;
    (whole ? finish_rows<true> : finish_rows<false>)(op, sums + row * panel_width, rows);
  }
}

}  // namespace gyre::kernels::GYRE_ISA
