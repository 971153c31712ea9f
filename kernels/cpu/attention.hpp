#pragma once

#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/operands.hpp"

// What attention's forward and backward share. Both hold logits transposed, as keys × a panel of queries: a
// lane is then a query, so a softmax needs no sums across lanes, and its weights are already a right operand.

namespace gyre::kernels::GYRE_ISA {

/// One head of one sequence, which is one thread's task.
struct Head {
  Index sequence, index, size;

  View of(const View& view) const { return view.matrix(sequence).col_range(index * size, size); }
  /// Where its queries start in an array of [sequences, heads, queries].
  Index first_query(const AttentionInputs& in) const { return (sequence * in.heads + index) * in.q.rows; }
  float logit_scale() const { return 1 / sqrtf(static_cast<float>(size)); }
};

template <class Task>
void for_each_head(const AttentionInputs& in, const Task& task) {
  if (in.q.size() == 0) return;
  const auto run = [&](Index i) { task(Head{i / in.heads, i % in.heads, in.q.cols / in.heads}); };
  parallel_for(in.q.count * in.heads, run, in.k.size() * (in.q.rows + panel_width) >= 16 * streaming_grain);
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

/// A matrix of depth × cols as the right operand.
template <class Format>
class RightOperand {
 public:
  explicit RightOperand(const View& matrix)
      : scratch_(panels_size<Format>(matrix.rows, matrix.cols)),
        panels_(pack_panels<Format>(matrix, scratch_.data())) {}
  const float* at(Index col, Index word = 0) const { return panels_.at(col, word); }

 private:
  Scratch scratch_;
  Panels panels_;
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
