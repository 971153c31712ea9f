#pragma once

#include "kernels/cuda/fragments.cuh"
#include "kernels/cuda/math.cuh"
#include "kernels/cuda/patch.cuh"
#include "kernels/kernels.hpp"

// What the GEMM kernels share: how operands lie, which tile a block takes, and all that follows the sums.
// They see a Gemm whose c has contiguous rows, and whose a and b are in its precision with rows or columns that
// start on multiples of 16 bytes.

namespace gyre::kernels::cuda {

/// An operand as it lies in memory, with contiguous rows.
struct Factor {
  View view;
  Contiguous contiguous;

  /// From a view of [row of a, or column of b][depth].
  static Factor of(const View& operand) {
    // A dense column is one row too, so that a view and its transpose always agree on what the rows are.
    const bool along_depth = operand.col_stride == 1 && (operand.cols != 1 || operand.row_stride != 1);
    Factor factor{along_depth ? operand : operand.transposed(),
                  along_depth ? Contiguous::depth : Contiguous::outer};
    if (operand.count == 1) factor.view.matrix_stride = 0;
    // Copies of the rows that are not there need aligned addresses too.
    if (factor.view.rows == 1) factor.view.row_stride = round_up(factor.view.cols, 8);
    return factor;
  }
};

/// Calls body.operator()<left, right>(), which is compiled for each of the four layouts.
template <class Body>
__device__ __forceinline__ void with_layouts(Contiguous left, Contiguous right, const Body& body) {
  constexpr Contiguous depth = Contiguous::depth, outer = Contiguous::outer;
  if (left == depth && right == depth) return body.template operator()<depth, depth>();
  if (left == depth) return body.template operator()<depth, outer>();
  if (right == depth) return body.template operator()<outer, depth>();
  return body.template operator()<outer, outer>();
}

/// Numbers the tiles of c: those that touch its lower triangle if it is symmetric, else all.
template <int height, int width>
class TileOrder {
 public:
  explicit TileOrder(const Gemm& op)
      : down_(ceil_div(op.c.rows, height)), across_(ceil_div(op.c.cols, width)), symmetric_(op.symmetric) {
    for (int row = 0; row < down_; ++row) per_matrix_ += symmetric_ ? up_to_diagonal(row) : across_;
    count_ = per_matrix_ * op.c.count;
  }

  constexpr Index count() const { return count_; }

  constexpr Corner corner(int tile) const {
    const int matrix = tile / per_matrix_;
    int index = tile % per_matrix_, row = 0;
    if (symmetric_) {
      while (index >= up_to_diagonal(row)) index -= up_to_diagonal(row++);
      return {matrix, row * height, index * width};
    }
    // Down the columns of a band, so that the tiles in progress share most of their operands in the L2 cache.
    row = index / (band * across_) * band;
    index -= row * across_;
    const int rows = down_ - row < band ? down_ - row : band;
    return {matrix, (row + index % rows) * height, index / rows * width};
  }

 private:
  static constexpr int band = 16;
  static constexpr int up_to_diagonal(int row) { return row * height / width + 1; }

  int down_, across_, per_matrix_ = 0;
  bool symmetric_;
  Index count_;
};

/// Turns a patch of sums into its part of c.
__device__ __forceinline__ void finish(const Gemm& op, const Corner& corner, Patch patch) {
  if (corner.row >= op.c.rows || corner.col >= op.c.cols || (op.symmetric && corner.col > corner.row)) return;
  patch = patch * op.alpha;
  if (op.addend.data != nullptr) patch = patch + load_rectangle(op.addend, corner) * op.beta;
  if (op.bias.data != nullptr) {
    const auto bias = load_rectangle<1, 8>(op.bias, {0, 0, corner.col});
    Patch::each([&](int i, int j) { patch[i][j] += bias[0][j]; });
  }
  if (op.diagonal != 0) add_diagonal(patch, corner, op.diagonal);
  if (op.gelu) {
    Patch slope;
    const auto keep = [&](int i, int j, const Gelu& result) {
      patch[i][j] = result.value;
      slope[i][j] = result.slope;
    };
    if (op.gelu_form == GeluForm::exact) {
      Patch::each([&](int i, int j) { keep(i, j, gelu(patch[i][j])); });
    } else {
      Patch::each([&](int i, int j) { keep(i, j, tanh_gelu(patch[i][j])); });
    }
    if (op.slope.data != nullptr) store_rectangle(op.slope, corner, slope);
  }
  if (op.gate.data != nullptr) {
    const Patch gate = load_rectangle(op.gate, corner);
    Patch::each([&](int i, int j) { patch[i][j] *= gate[i][j]; });
  }
  if (!op.symmetric) return store_rectangle(op.c, corner, patch);
  store_mirrored(corner, patch,
                 [&](const Corner& at, const Square& square) { store_rectangle(op.c, at, square); });
}

/// On any card: gemm_bricks.cu.
void multiply_by_bricks(const Gemm& op);

/// On an H100, for large products in bf16: gemm_warpgroups.cu.
bool has_warpgroups();
bool suits_warpgroups(const Gemm& op);
void multiply_by_warpgroups(const Gemm& op);

}  // namespace gyre::kernels::cuda
