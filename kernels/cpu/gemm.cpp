#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/operands.hpp"

// One driver for every instruction set and precision. A block of the right operand stays in the L2 cache, a
// strip of the left one in L1, and a tile of sums in registers.

namespace gyre::kernels::GYRE_ISA {
namespace {

/// In words.
constexpr Index block_depth = 512;
constexpr Index block_size = 48 * 1024;
/// Rows are handed out in multiples of this, which every strip height and vector width divides.
constexpr Index row_band = 96;
constexpr double least_flops_per_thread = 5e5;

struct Range {
  Index first, last;
  Index size() const { return last - first; }
};

/// Part `index` of [0, size) cut into `parts`, at multiples of `step`.
Range share_of(Index size, Index parts, Index step, Index index) {
  const auto boundary = [&](Index i) { return std::min(size, ceil_div(size, step) * i / parts * step); };
  return {boundary(index), boundary(index + 1)};
}

/// Computes one block of c. Sums that are not finished wait in scratch, so c is written once.
template <class Format>
void multiply_block(const Gemm& op, Left left, Range rows, Range cols) {
  if (op.symmetric) rows.first = std::max(rows.first, cols.first / Format::row_step * Format::row_step);
  if (rows.size() <= 0) return;
  [[maybe_unused]] const typename Format::Scope scope;
  const Index depth = op.a.cols;
  const Index passes = std::max<Index>(ceil_div(words_of<Format>(depth), block_depth), 1);
  const Index pass_depth = round_up(ceil_div(depth, passes), lanes * Format::per_word);
  const Index padded_cols = round_up(cols.size(), panel_width);
  const Scratch packed(op.packed_b != nullptr ? 0 : panels_size<Format>(pass_depth, cols.size()));
  const Scratch waiting(passes > 1 ? round_up(rows.size(), Format::strip_rows) * padded_cols : 0);
  alignas(64) float finished[Format::strip_rows * panel_width];

  for (Index pass = 0; pass < passes; ++pass) {
    const Index k = std::min(depth, pass * pass_depth), k_count = std::min(pass_depth, depth - k);
    const Panels whole{static_cast<const float*>(op.packed_b), panel_stride<Format>(depth)};
    const Panels panels =
        op.packed_b != nullptr
            ? Panels{whole.at(cols.first, k / Format::per_word), whole.stride}
            : pack_panels<Format>(op.b.row_range(k, k_count).col_range(cols.first, cols.size()), packed.data());
    for (Index row = rows.first; row < rows.last; row += Format::strip_rows) {
      const Index height = std::min(Format::strip_rows, rows.last - row);
      const Index last_col = op.symmetric ? std::min(cols.last, row + height) : cols.last;
      for (Index col = cols.first; col < last_col; col += panel_width) {
        const Tile tile{row, col, height, std::min(panel_width, cols.last - col)};
        float* sums = passes == 1 ? finished
                                  : waiting.data() + (row - rows.first) * padded_cols +
                                        (col - cols.first) * Format::strip_rows;
        if (pass == passes - 1) prefetch_tile(op, tile);
        Format::multiply({.left = left.from(row, k / Format::per_word),
                          .panel = panels.at(col - cols.first),
                          .rows = height,
                          .words = words_of<Format>(k_count),
                          .sums = sums,
                          .accumulate = pass > 0});
        if (pass == passes - 1) finish(op, sums, tile);
      }
    }
  }
}

/// Copies the lower triangle onto the upper one.
void mirror(const View& c) {
  with_elements(c, [&](auto* data) {
    const Index size = c.rows, stride = c.row_stride;
    const auto mirror_band = [&](Index band) {
      const Index row = band * lanes;
      auto* corner = data + row * stride + row;
      for (Index i = 1; i < std::min<Index>(lanes, size - row); ++i) {
        for (Index j = 0; j < i; ++j) corner[j * stride + i] = corner[i * stride + j];
      }
      for (Index col = row + lanes; col < size; col += lanes) {
        transpose_square(data + col * stride + row, stride, size - col, lanes, data + row * stride + col,
                         stride);
      }
    };
    parallel_for(ceil_div(size, lanes), mirror_band, c.size() > 4 * streaming_grain);
  });
}

template <class Format>
void multiply_matrices(const Gemm& op) {
  const Index rows = op.c.rows, cols = op.c.cols, depth = op.a.cols;
  const LeftOperand<Format> left(op.a);
  parallel_ranges(rows, round_up(row_grain(depth), lanes),
                  [&](Index first, Index last) { left.pack_rows(first, last); });

  const Index words = std::clamp<Index>(words_of<Format>(depth), 1, block_depth);
  const Index panels = ceil_div(cols, panel_width);
  const auto threads = static_cast<Index>(
      std::clamp<double>(2.0 * rows * cols * depth / least_flops_per_thread, 1, available_threads()));
  // Several blocks a thread even out the load. Rows are cut first, while a block still repays packing b for it.
  const Index wanted = threads == 1 ? 1 : threads * (op.symmetric ? 4 : 1);
  Index col_parts = ceil_div(panels, std::max<Index>(block_size / (words * panel_width), 1));
  const Index least_row_parts = words_of<Format>(depth) > block_depth ? ceil_div(rows, 8 * row_band) : 1;
  const Index row_parts =
      std::max(least_row_parts, std::min(ceil_div(wanted, col_parts), rows / (2 * row_band)));
  col_parts = std::min(panels, std::max(col_parts, ceil_div(wanted, row_parts)));
  while (col_parts < panels && col_parts * row_parts % threads != 0 && col_parts * row_parts < 8 * threads)
    ++col_parts;

  const auto block = [&](Index i) {
    multiply_block<Format>(op, left.rows(), share_of(rows, row_parts, Format::strip_rows, i % row_parts),
                           share_of(cols, col_parts, panel_width, i / row_parts));
  };
  parallel_for(row_parts * col_parts, block, threads > 1);
  if (op.symmetric) mirror(op.c);
}

/// The product for one matrix of c, with c's rows contiguous: cᵀ = bᵀ·aᵀ.
Gemm single_product(Gemm op, Index index) {
  for (View* view : {&op.c, &op.a, &op.b, &op.addend, &op.slope, &op.gate})
    *view = view->matrix(view->count == 1 ? 0 : index);
  if (op.c.col_stride == 1 || op.c.cols == 1) return op;
  for (View* view : {&op.c, &op.a, &op.b, &op.addend, &op.slope, &op.gate}) *view = view->transposed();
  std::swap(op.a, op.b);
  op.packed_b = nullptr;
  return op;
}

}  // namespace

void gemm(const Gemm& op) {
  if (op.c.size() == 0) return;
  const auto multiply =
      op.precision == DType::bf16 ? multiply_matrices<Bf16Format> : multiply_matrices<F32Format>;
  const bool side_by_side =
      op.c.count >= available_threads() && 2.0 * op.c.size() * op.a.cols >= 2 * least_flops_per_thread;
  parallel_for(
      op.c.count, [&](Index i) { multiply(single_product(op, i)); }, side_by_side);
}

Index packed_bytes(const View& b, DType precision) {
  return 4 * (precision == DType::bf16 ? panels_size<Bf16Format> : panels_size<F32Format>)(b.rows, b.cols);
}

void pack_right(const PackRight& op) {
  (op.precision == DType::bf16 ? pack_panels<Bf16Format>
                               : pack_panels<F32Format>)(op.b, static_cast<float*>(op.packed));
}

double spin_multipliers(DType precision) {
  return precision == DType::bf16 ? Bf16Format::spin() : F32Format::spin();
}

}  // namespace gyre::kernels::GYRE_ISA
