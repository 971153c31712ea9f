#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/operands.hpp"

// One driver for every instruction set and precision. A block of the right operand stays in the L2 cache, a
// strip of the left one in L1, and a tile of sums in registers.

namespace gyre::kernels::GYRE_ISA {
namespace {

/// The words in a block of the right operand. CPUs with wider vectors have larger L2 caches.
constexpr Index block_size = 6 * 1024 * lanes;
/// The rows of the left operand that are packed at a time. Every strip height divides it.
constexpr Index row_band = 96;
/// The most words of a left operand that are packed for many blocks to share.
constexpr Index most_shared_words = 1 << 22;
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

/// How a product is cut: c into blocks, a thread's task each, and the depth into passes.
struct Plan {
  Index passes, pass_depth, row_parts, col_parts;
  bool threaded;
};

template <class Format>
Plan plan_of(const Gemm& op, Index rows) {
  const Index depth = op.a.cols, panels = ceil_div(op.c.cols, panel_width);
  // Shallower passes if they let all the columns into one block, since the left operand is then read once.
  const Index fitting_words = block_size / (panels * panel_width);
  const Index most_words = fitting_words >= 256 ? std::min<Index>(fitting_words, 512) : 512;
  const Index passes = std::max<Index>(ceil_div(words_of<Format>(depth), most_words), 1);
  const Index pass_depth = round_up(ceil_div(depth, passes), Format::group_depth);
  Index col_parts = ceil_div(panels, block_size / std::max(panel_stride<Format>(pass_depth), panel_width));

  // Fewer rows than a tile's take no less time, which goes to reading b from memory.
  const double flops = 2.0 * std::max<Index>(rows, tile_rows) * op.c.cols * depth;
  const auto threads =
      static_cast<Index>(std::clamp<double>(flops / least_flops_per_thread, 1, available_threads()));
  // A triangle's blocks differ in work, but a long and a short one for each thread even out.
  const Index wanted = threads > 1 && op.symmetric ? 2 * threads : threads;
  // Rows are cut first, while a block has enough to repay packing b, and to bound the sums that wait.
  const Index row_parts =
      std::max(passes > 1 ? ceil_div(rows, 8 * row_band) : 1,
               op.symmetric ? 1 : std::min(ceil_div(wanted, col_parts), rows / (2 * row_band)));
  col_parts = std::min(panels, std::max(col_parts, ceil_div(wanted, row_parts)));
  const auto uneven = [&](Index blocks) { return blocks % threads != 0 && blocks < 8 * threads; };
  const bool cut_rows = rows > op.c.cols;
  Plan plan{passes, pass_depth, row_parts, col_parts, threads > 1};
  while (uneven(plan.row_parts * plan.col_parts)) ++(cut_rows ? plan.row_parts : plan.col_parts);
  return plan;
}

/// Copies a block's part of the lower triangle onto the upper one. Its corner is at a multiple of `lanes`.
void mirror(const View& c, Range rows, Range cols) {
  with_elements(c, [&](auto* data) {
    const Index stride = c.row_stride;
    for (Index col = cols.first; col < cols.last; col += lanes) {
      for (Index row = std::max(rows.first, col); row < rows.last; row += lanes) {
        auto* square = data + row * stride + col;
        if (row == col) {
          mirror_square(square, stride, rows.last - row);
        } else {
          transpose_square(square, stride, rows.last - row, lanes, data + col * stride + row, stride);
        }
      }
    }
  });
}

/// Computes one block of c. Sums that are not finished wait in scratch, so c is written once. Unless
/// `shared` has its rows, the left operand is packed a band at a time, just before its use.
template <class Format>
void multiply_block(const Gemm& op, const Plan& plan, Left shared, Range rows, Range cols) {
  const Index first_shared = rows.first;
  if (op.symmetric) rows.first = std::max(rows.first, cols.first);
  if (rows.size() <= 0 || cols.size() == 0) return;
  [[maybe_unused]] const typename Format::Scope scope;
  const Index depth = op.a.cols, padded_cols = round_up(cols.size(), panel_width);
  const Panels packed_b{static_cast<const float*>(op.packed_b), panel_stride<Format>(depth)};
  const Scratch block(op.packed_b != nullptr ? 0 : panels_size<Format>(plan.pass_depth, cols.size()));
  const Scratch waiting(plan.passes > 1 ? round_up(rows.size(), Format::strip_rows) * padded_cols : 0);
  alignas(64) float finished[Format::strip_rows * panel_width];

  for (Index pass = 0; pass < plan.passes; ++pass) {
    const Index k = std::min(depth, pass * plan.pass_depth), k_count = std::min(plan.pass_depth, depth - k);
    const Index word = padded_words<Format>(k);
    const bool last_pass = pass == plan.passes - 1;
    const Panels panels =
        op.packed_b != nullptr
            ? Panels{packed_b.at(cols.first, word), packed_b.stride}
            : pack_panels<Format>(op.b.row_range(k, k_count).col_range(cols.first, cols.size()), block.data());
    const auto pass_strip = [&](Left left, Index row) {
      const Index height = std::min(Format::strip_rows, rows.last - row);
      const Index last_col = op.symmetric ? std::min(cols.last, row + height) : cols.last;
      float* sums = plan.passes == 1 ? finished : waiting.data() + (row - rows.first) * padded_cols;
      for (Index col = cols.first; col < last_col; col += panel_width) {
        const Tile tile{row, col, height, std::min(panel_width, cols.last - col)};
        if (last_pass) prefetch_tile(op, tile);
        Format::multiply(
            {left, panels.at(col - cols.first), height, words_of<Format>(k_count), sums, pass > 0});
        if (last_pass) finish(op, sums, tile);
        if (plan.passes > 1) sums += Format::strip_rows * panel_width;
      }
    };
    for (Index first = rows.first; first < rows.last; first += row_band) {
      const Index count = std::min(row_band, rows.last - first);
      const LeftOperand<Format> band(
          op.a.row_range(first, shared.data != nullptr ? 0 : count).col_range(k, k_count));
      const Left left = shared.data != nullptr ? shared.from(first - first_shared, word) : band.packed();
      for (Index row = 0; row < count; row += Format::strip_rows) pass_strip(left.from(row), first + row);
    }
  }
  if (op.symmetric) mirror(op.c, rows, cols);
}

/// A left operand that many blocks read is packed once for all of them.
bool shares_left(const Plan& plan) { return plan.col_parts > 2; }

template <class Format>
void multiply_rows(const Gemm& op, const Plan& plan, Range rows) {
  const Index shared_rows = shares_left(plan) ? rows.size() : 0;
  const LeftOperand<Format> shared(op.a.row_range(rows.first, shared_rows));
  if (!shared.is_in_place()) {
    parallel_ranges(shared_rows, round_up(row_grain(op.a.cols), 16),
                    [&](Index first, Index last) { shared.pack_rows(first, last); });
  }
  // No block of a triangle may mirror into a tile of another.
  const Index row_step = op.symmetric ? row_band : Format::strip_rows;
  const auto block = [&](Index i) {
    const Range own = share_of(rows.size(), plan.row_parts, row_step, i % plan.row_parts);
    const Left left = shares_left(plan) ? shared.rows().from(own.first) : Left{};
    multiply_block<Format>(op, plan, left, {rows.first + own.first, rows.first + own.last},
                           share_of(op.c.cols, plan.col_parts, panel_width, i / plan.row_parts));
  };
  parallel_for(plan.row_parts * plan.col_parts, block, plan.threaded);
}

/// A shared left operand that would take much memory, such as a large vocabulary's logits, goes in slabs.
template <class Format>
void multiply_matrices(const Gemm& op) {
  const Plan plan = plan_of<Format>(op, op.c.rows);
  const Index slab_rows = std::max(most_shared_words / left_stride<Format>(op.a.cols), 2 * row_band);
  if (!shares_left(plan) || op.symmetric || op.c.rows <= slab_rows)
    return multiply_rows<Format>(op, plan, {0, op.c.rows});
  const Index slabs = ceil_div(op.c.rows, slab_rows);
  for (Index i = 0; i < slabs; ++i) {
    const Range rows = share_of(op.c.rows, slabs, 2 * lanes, i);
    multiply_rows<Format>(op, plan_of<Format>(op, rows.size()), rows);
  }
}

/// A small weight's gradient over many tokens has too few blocks of c for threads, which would all pack the
/// same operands. So its depth is cut, by its shape alone.
Index depth_slices(const Gemm& op) {
  const bool is_weight_gradient = op.a.col_stride != 1 && op.packed_b == nullptr && !op.symmetric;
  return is_weight_gradient && op.c.size() <= 256 * 256 ? std::clamp<Index>(op.a.cols / 2048, 1, 8) : 1;
}

template <class Format>
void multiply_slices(const Gemm& op) {
  const Index slices = depth_slices(op), rows = op.c.rows, cols = op.c.cols;
  if (slices == 1) return multiply_matrices<Format>(op);
  const Scratch scratch(slices * rows * cols);
  const View partials = View::dense(scratch.data(), DType::f32, slices, rows, cols);
  const auto multiply_slice = [&](Index i) {
    const Range depth = share_of(op.a.cols, slices, std::max<Index>(2 * lanes, Format::group_depth), i);
    multiply_matrices<Format>({partials.matrix(i), op.a.col_range(depth.first, depth.size()),
                               op.b.row_range(depth.first, depth.size()), op.precision});
  };
  parallel_for(slices, multiply_slice, slices >= available_threads());
  parallel_ranges(rows, round_up(row_grain(slices * cols), tile_rows), [&](Index first, Index last) {
    for (Index row = first; row < last; row += tile_rows) {
      for (Index col = 0; col < cols; col += panel_width) {
        const Tile tile{row, col, std::min<Index>(tile_rows, last - row), std::min(panel_width, cols - col)};
        alignas(64) float sums[tile_rows * panel_width];
        for (Index i = 0; i < tile.rows; ++i) {
          for_each_vector(tile.cols, [&](Index j, auto extent) {
            Vec sum{};
            for (Index slice = 0; slice < slices; ++slice)
              sum += load(partials.at<float>(slice, row + i, col + j), extent);
            store(sums + i * panel_width + j, sum);
          });
        }
        finish(op, sums, tile);
      }
    }
  });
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

/// Calls body with the precision's format.
auto with_format(DType precision, const auto& body) {
  if (precision == DType::i8) return body(Int8Format());
  return precision == DType::bf16 ? body(Bf16Format()) : body(F32Format());
}

}  // namespace

void gemm(const Gemm& op) {
  if (op.c.size() == 0) return;
  const auto multiply =
      with_format(op.precision, []<class Format>(Format) { return &multiply_slices<Format>; });
  const bool side_by_side =
      op.c.count >= available_threads() && 2.0 * op.c.size() * op.a.cols >= 2 * least_flops_per_thread;
  parallel_for(op.c.count, [&](Index i) { multiply(single_product(op, i)); }, side_by_side);
}

Index packed_bytes(const View& b, DType precision) {
  return with_format(precision, [&]<class Format>(Format) { return 4 * panels_size<Format>(b.rows, b.cols); });
}

void pack_right(const PackRight& op) {
  with_format(op.precision,
              [&]<class Format>(Format) { pack_panels<Format>(op.b, static_cast<float*>(op.packed)); });
}

double spin_multipliers(DType precision) {
  return with_format(precision, []<class Format>(Format) { return Format::spin(); });
}

}  // namespace gyre::kernels::GYRE_ISA
