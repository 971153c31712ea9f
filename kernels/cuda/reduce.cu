#include <utility>

#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/math.cuh"
#include "kernels/cuda/rows.cuh"

// A block folds one patch of one matrix. If a total spans several patches, their results are reduced in turn.
// The patches depend on the operands alone, so every card adds in the same order.

namespace gyre::kernels::cuda {
namespace {

constexpr int max_threads = 256;
/// The loads that a thread has under way at once.
constexpr int batch = 4;

struct Sums {
  using Total = float;
  using Fold = Sum;
  static constexpr float identity = 0;
  __device__ static Total term(float a) { return a; }
  __device__ static float result(Total total) { return total; }
};

struct Dots : Sums {};

/// The square of any f32 fits a double.
struct Norms {
  using Total = double;
  using Fold = Sum;
  static constexpr float identity = 0;
  __device__ static Total term(float a) { return double{a} * a; }
  __device__ static float result(Total total) { return static_cast<float>(sqrt(total)); }
};

struct Maxima : Sums {
  using Fold = Largest;
  static constexpr float identity = -infinity;
};

struct ReduceParams {
  /// One row per patch down a matrix, and one column per patch across it if columns are folded.
  View out;
  View a, b;
  bool folds_cols;
  /// Threads side by side in a block, a power of two.
  int lanes;
  Index patch_rows, patch_cols;
  unsigned patches_down, patches_across;
  float alpha;
  bool accumulate;
};

template <class Op, int n>
__device__ void reduce_kernel(const ReduceParams& p) {
  using Total = Op::Total;
  constexpr typename Op::Fold fold;
  const unsigned across = blockIdx.x % p.patches_across, down = blockIdx.x / p.patches_across % p.patches_down;
  const unsigned matrix = blockIdx.x / p.patches_across / p.patches_down;
  const int threads = static_cast<int>(blockDim.x), height = threads / p.lanes;
  const Index first_col = across * p.patch_cols + thread_index() % p.lanes * n;
  const Index end_col = std::min((across + 1) * p.patch_cols, p.a.cols);
  const Index end_row = std::min((down + 1) * p.patch_rows, p.a.rows);

  // The thread walks its packs of the patch in reading order.
  Total totals[n];
#pragma unroll
  for (Total& total : totals) total = Op::identity;
  Index row = down * p.patch_rows + thread_index() / p.lanes, col = first_col;
  while (row < end_row && col < end_col) {
    Fetched<n> a[batch] = {}, b[batch] = {};
    int fetched = 0;
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (row >= end_row) break;
      a[k] = Row<n>(p.a, row, matrix).fetch(col);
      if constexpr (std::is_same_v<Op, Dots>) b[k] = Row<n>(p.b, row, matrix).fetch(col);
      ++fetched;
      col += n * p.lanes;
      if (col >= end_col) {
        col = first_col;
        row += height;
      }
    }
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (k >= fetched) break;
      Floats<n> terms = a[k].values();
      if constexpr (std::is_same_v<Op, Dots>) terms = terms * b[k].values();
#pragma unroll
      for (int i = 0; i < n; ++i) totals[i] = fold(totals[i], Op::term(terms[i]));
    }
  }

  const auto finish = [&](Index out_col, Total total) {
    const Index offset = offset_of(p.out, matrix, down, out_col);
    store(p.out, offset, p.alpha * Op::result(total) + (p.accumulate ? load(p.out, offset) : 0));
  };
  Total* const shared = shared_memory<Total>();
  if (p.folds_cols) {
#pragma unroll
    for (int i = 1; i < n; ++i) totals[0] = fold(totals[0], totals[i]);
    const Total total = fold_block(totals[0], fold, shared);
    if (thread_index() == 0) finish(across, total);
    return;
  }
#pragma unroll
  for (int i = 0; i < n; ++i) shared[n * thread_index() + i] = totals[i];
  sync_block();
  for (int j = thread_index(); j < end_col - across * p.patch_cols; j += threads) {
    Total total = shared[j];
    for (int i = 1; i < height; ++i) total = fold(total, shared[i * n * p.lanes + j]);
    finish(across * p.patch_cols + j, total);
  }
}

/// Reorders the axes, so that columns are contiguous in a, and the folded one of the other two is the rows.
void arrange(View& out, View& a, View& b) {
  if (out.size() == 1) return lengthen_rows({&a, &b});
  if (a.rows > 1 && (a.cols == 1 || (a.col_stride != 1 && a.row_stride == 1))) {
    for (View* view : {&out, &a, &b}) *view = view->transposed();
  }
  if (out.count == a.count || out.rows != a.rows) return;
  for (View* view : {&out, &a, &b}) {
    std::swap(view->count, view->rows);
    std::swap(view->matrix_stride, view->row_stride);
  }
}

/// Into how many patches to cut a walk of this many steps, when `blocks` blocks have such a walk.
Index patches_for(Index steps, Index blocks) {
  constexpr Index enough_blocks = 1024, short_walk = 4 * batch;
  return steps <= short_walk ? 1 : std::min(ceil_div(steps, batch), ceil_div(enough_blocks, blocks));
}

/// For arranged views that have elements.
template <class Op, int n>
void reduce_patches(const Reduce& op) {
  const View &out = op.out, &a = op.a;
  const bool folds_rows = out.rows != a.rows, folds_cols = out.cols == 1;
  // Down columns, a patch is one cache line of f32 wide.
  const int lanes = threads_for(a.cols / n, folds_rows && !folds_cols ? 32 / n : max_threads);
  const int height = std::max(threads_for(folds_rows ? a.rows : 1, max_threads / lanes), warp_size / lanes);
  const Index lines = a.count * out.rows;
  const Index steps_across = ceil_div(a.cols, n * lanes), steps_down = ceil_div(a.rows, height);
  const Index patch_steps = folds_cols ? ceil_div(steps_across, patches_for(steps_across, lines)) : 1;
  const Index across = ceil_div(steps_across, patch_steps);
  const Index patch_rows =
      folds_rows ? height * ceil_div(steps_down, patches_for(steps_down * patch_steps, lines * across)) : 1;
  const Index down = ceil_div(a.rows, patch_rows);

  const auto fold_into = [&](const View& totals, float alpha, bool accumulate) {
    const int threads = lanes * height;
    launch<reduce_kernel<Op, n>, max_threads, 3>(
        {{a.count * down * across}, threads, threads * n * int{sizeof(typename Op::Total)}},
        ReduceParams{totals, a, op.b, folds_cols, lanes, patch_rows, patch_steps * n * lanes,
                     static_cast<unsigned>(down), static_cast<unsigned>(across), alpha, accumulate});
  };
  View partial = View::dense(nullptr, DType::f32, a.count, down, folds_cols ? across : out.cols);
  if (partial.size() == out.size()) return fold_into(out, op.alpha, op.accumulate);
  const Block scratch(partial.size() * size_of(DType::f32), Device::cuda);
  partial.data = scratch.data();
  fold_into(partial, 1, false);
  reduce({op.op == ReduceOp::dot ? ReduceOp::sum : op.op, out, partial, {}, op.alpha, op.accumulate});
}

}  // namespace

void reduce(const Reduce& op) {
  if (op.a.size() == 0) {
    const float total = op.alpha * (op.op == ReduceOp::max ? -infinity : 0);
    return map({.op = MapOp::fill, .out = op.out, .alpha = total, .accumulate = op.accumulate});
  }
  Reduce arranged = op;
  arranged.b = op.op == ReduceOp::dot ? op.b.broadcast_to(op.a) : View{};
  arrange(arranged.out, arranged.a, arranged.b);
  with_pack_size({arranged.a, arranged.b}, [&]<int n>() {
    switch (op.op) {
      case ReduceOp::sum: return reduce_patches<Sums, n>(arranged);
      case ReduceOp::dot: return reduce_patches<Dots, n>(arranged);
      case ReduceOp::norm: return reduce_patches<Norms, n>(arranged);
      case ReduceOp::max: return reduce_patches<Maxima, n>(arranged);
    }
  });
}

}  // namespace gyre::kernels::cuda
