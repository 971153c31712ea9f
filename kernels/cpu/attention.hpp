#pragma once

#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/operands.hpp"

// What attention's forward and backward share. Both hold logits transposed, as keys × a panel of queries: a
// lane is then a query, so a softmax needs no sums across lanes, and its weights are already a right operand.

namespace gyre::kernels::GYRE_ISA {

/// One head of one sequence.
struct Head {
  Index sequence, index, size;
  /// Whether several threads take its panels.
  bool is_shared;

  View of(const View& view) const { return view.matrix(sequence).col_range(index * size, size); }
  /// Where its queries start in an array of [sequences, heads, queries].
  Index first_query(const AttentionInputs& in) const { return (sequence * in.heads + index) * in.q.rows; }
  float logit_scale() const { return 1 / sqrtf(static_cast<float>(size)); }
};

/// Makes a Work for each head, and calls its `take` with the first position of each panel, in order. A thread
/// takes whole heads. A few long ones left over for the last round share the threads, a panel each.
template <class Work, class Op>
void for_each_head(const Op& op) {
  const AttentionInputs& in = op.in;
  if (in.q.size() == 0) return;
  const Index heads = in.q.count * in.heads, panels = ceil_div(in.q.rows, panel_width);
  constexpr Index least_queries_per_thread = 128;
  const Index left_over = heads % available_threads();
  const Index useful_threads = std::min<Index>(available_threads(), in.q.rows / least_queries_per_thread);
  const Index shared = 2 * left_over <= useful_threads ? left_over : 0;
  const auto run = [&](Index i) {
    const bool is_shared = i >= heads - shared;
    Work work(op, Head{i / in.heads, i % in.heads, in.q.cols / in.heads, is_shared});
    const auto take = [&](Index first, Index last) {
      [[maybe_unused]] const typename Work::Scope scope;
      for (Index panel = first; panel < last; ++panel) work.take(panel * panel_width);
    };
    if (!is_shared) return take(0, panels);
    parallel_for(panels, [&](Index panel) { take(panel, panel + 1); });
  };
  parallel_for(heads - shared, run, in.k.size() * (in.q.rows + panel_width) >= 16 * streaming_grain);
  for (Index i = heads - shared; i < heads; ++i) run(i);
}

/// A head's rows after RoPE, if there is a table.
class Turned {
 public:
  Turned(const View& rows, const View& table, Index first_position)
      : scratch_(table ? rows.size() : 0),
        view_(table ? View::dense(scratch_.data(), rows.dtype, 1, rows.rows, rows.cols) : rows) {
    if (table) rope({.out = view_, .x = rows, .table = table.row_range(first_position, rows.rows)});
  }
  const View& view() const { return view_; }

 private:
  Scratch scratch_;
  View view_;
};

/// Writes sums of head size × panel_width to rows of head size, a row per lane.
inline void store_queries(const View& rows, const float* sums) {
  with_elements(rows, [&](auto* target) {
    for (Index query = 0; query < rows.rows; query += lanes) {
      for (Index i = 0; i < rows.cols; i += lanes) {
        transpose_square(sums + i * panel_width + query, panel_width, rows.cols - i, rows.rows - query,
                         target + query * rows.row_stride + i, rows.row_stride);
      }
    }
  });
}

/// Which lanes of vector v of a panel see a key that lies `lead` positions after the panel's first query.
inline auto sees_key(Index v, Index lead) { return lane_numbers() >= static_cast<float>(lead - v * lanes); }

}  // namespace gyre::kernels::GYRE_ISA
