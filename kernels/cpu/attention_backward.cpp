#include <vector>

#include "core/turnstile.hpp"
#include "kernels/cpu/attention.hpp"

// The weights P are computed again from each query's log-sum-exp, for a block of panel_width keys at a time.
// With dP = dOut·Vᵀ, the gradient of q·k is dS = P ⊙ (dP − dout·out)/√head size. Then dV = Pᵀ·dOut and
// dK = dSᵀ·Q for the block, and dQᵀ += Kᵀ·dSᵀ.

namespace gyre::kernels::GYRE_ISA {
namespace {

/// Two numbers per query, padded with zeros to whole panels.
class QueryTerms {
 public:
  QueryTerms(const AttentionBackward& op, const Head& head)
      : padded_(round_up(op.in.q.rows, panel_width)), scratch_(2 * padded_) {
    std::memset(scratch_.data(), 0, 2 * padded_ * sizeof(float));
    const View out = head.of(op.out), dout = head.of(op.dout);
    const float* log_sum_exp = op.log_sum_exp + head.first_query(op.in);
    for (Index i = 0; i < out.rows; ++i) {
      with_elements(out, i, 0, [&]<class T>(const T* row) {
        Vec sum{};
        for_each_vector(head.size, [&](Index j, auto extent) {
          sum += load(row + j, extent) * load(dout.at<T>(0, i) + j, extent);
        });
        scratch_.data()[i] = log_sum_exp[i] * log2_e;
        scratch_.data()[padded_ + i] = sum_lanes(sum);
      });
    }
  }
  Vec log2_sum(Index query) const { return load(scratch_.data() + query); }
  Vec dout_dot_out(Index query) const { return load(scratch_.data() + padded_ + query); }

 private:
  Index padded_;
  Scratch scratch_;
};

/// Turns a block's q·k and dP, both keys × panel_width, into rows of words of Pᵀ and dSᵀ. Leaves dSᵀ in `dp`
/// too, as a panel. Only the block on the diagonal has keys that its queries cannot see.
template <class Format, bool diagonal>
void differentiate_block(const float* products, float* dp, const QueryTerms& terms, Index first_query,
                         float logit_scale, float* weight_rows, float* dproduct_rows, Index row_stride) {
  Vec log2_sum[tile_vectors], mean_dp[tile_vectors];
  for (Index v = 0; v < tile_vectors; ++v) {
    log2_sum[v] = terms.log2_sum(first_query + v * lanes);
    mean_dp[v] = terms.dout_dot_out(first_query + v * lanes) * logit_scale;
  }
  for (Index word = 0; word < panel_width / Format::per_word; ++word) {
    Vec p[Format::per_word][tile_vectors], ds[Format::per_word][tile_vectors];
#pragma GCC unroll 2
    for (Index half = 0; half < Format::per_word; ++half) {
      const Index key = word * Format::per_word + half;
#pragma GCC unroll 4
      for (Index v = 0; v < tile_vectors; ++v) {
        const Index at = key * panel_width + v * lanes;
        // The floor keeps dS clear of subnormals, which some CPUs multiply a hundred times slower.
        const Vec t = max(splat(-64), load(products + at) * (logit_scale * log2_e) - log2_sum[v]);
        p[half][v] = exp2_in_range<Format::precision>(min(splat(64), t));
        ds[half][v] = p[half][v] * (load(dp + at) * logit_scale - mean_dp[v]);
        if (diagonal) p[half][v] = sees_key(v, key) ? p[half][v] : Vec{};
        if (diagonal) ds[half][v] = sees_key(v, key) ? ds[half][v] : Vec{};
      }
#pragma GCC unroll 4
      for (Index v = 0; v < tile_vectors; v += Format::per_word) {
        const Index at = key * row_stride + v / Format::per_word * lanes;
        store(weight_rows + at, Format::along([&](Index next) { return p[half][v + next]; }));
        store(dproduct_rows + at, Format::along([&](Index next) { return ds[half][v + next]; }));
      }
    }
#pragma GCC unroll 4
    for (Index v = 0; v < tile_vectors; ++v) {
      store(dp + word * panel_width + v * lanes, Format::across([&](Index half) { return ds[half][v]; }));
    }
  }
}

/// Writes the gradient of rows that RoPE turned, or of any others if there is no table.
void store_unturned(const View& target, const View& gradient, const View& table, Index first_position) {
  if (!table) return map({.op = MapOp::scale, .out = target, .a = gradient});
  rope({.out = target, .x = gradient, .table = table.row_range(first_position, target.rows), .inverse = true});
}

/// Takes a block of keys at a time.
template <class Format>
class HeadBackward {
 public:
  using Scope = Format::Scope;

  HeadBackward(const AttentionBackward& op, const Head& head)
      : op_(op),
        head_(head),
        positions_(op.in.q.rows),
        row_stride_(left_stride<Format>(round_up(positions_, panel_width))),
        q_(head.of(op.in.q), op.in.rope_table, 0),
        k_(head.of(op.in.k), op.in.rope_table, 0),
        queries_(q_.view()),
        queries_t_(q_.view().transposed()),
        douts_(head.of(op.dout)),
        douts_t_(head.of(op.dout).transposed()),
        keys_(k_.view()),
        keys_t_(k_.view().transposed()),
        values_(head.of(op.in.v)),
        terms_(op, head),
        dq_t_(round_up(positions_, panel_width) * round_up(head.size, lanes)),
        dq_gates_(head.is_shared ? ceil_div(positions_, panel_width) : 0) {
    for (const LeftOperand<Format>* operand : {&keys_, &keys_t_, &values_}) operand->packed();
  }

  void take(Index first) try {
    const Index size = head_.size, size_words = words_of<Format>(size), count = keys_from(first);
    const Left keys = keys_.rows().from(first), values = values_.rows().from(first);
    const Left keys_t = keys_t_.rows().from(0, first / Format::per_word);
    const Scratch weight_rows(panel_width * row_stride_), dproduct_rows(panel_width * row_stride_);
    alignas(64) float products[panel_width * panel_width], dp[panel_width * panel_width];
    if (count < panel_width) {
      std::memset(products, 0, sizeof products);
      std::memset(dp, 0, sizeof dp);
    }
    for (Index query = first; query < positions_; query += panel_width) {
      Format::multiply({keys, queries_t_.at(query), count, size_words, products});
      Format::multiply({values, douts_t_.at(query), count, size_words, dp});
      const Index word = (query - first) / Format::per_word;
      (query == first ? differentiate_block<Format, true>
                      : differentiate_block<Format, false>)(products, dp, terms_, query, head_.logit_scale(),
                                                            weight_rows.data() + word,
                                                            dproduct_rows.data() + word, row_stride_);
      if (head_.is_shared) dq_gates_[query / panel_width].enter(first / panel_width);
      Format::multiply({keys_t, dp, size, words_of<Format>(count), dq_t_at(query), first > 0});
      if (head_.is_shared) dq_gates_[query / panel_width].leave(first / panel_width);
    }
    sum_over_queries(op_.dv, first, weight_rows, douts_, {});
    sum_over_queries(op_.dk, first, dproduct_rows, queries_, op_.in.rope_table);
    // The queries at these positions see no later key, so their gradient is whole.
    const Scratch dq(panel_width * size);
    const View dq_block = View::dense(dq.data(), DType::f32, 1, count, size);
    store_queries(dq_block, dq_t_at(first));
    store_unturned(head_.of(op_.dq).row_range(first, count), dq_block, op_.in.rope_table, first);
  } catch (...) {
    // Later blocks must not wait for one that got no memory.
    for (Index i = first / panel_width; i < std::ssize(dq_gates_); ++i) dq_gates_[i].leave(first / panel_width);
    throw;
  }

 private:
  /// A type of this instruction set's own, so that the vector's code is too.
  struct Gate : Turnstile {};

  Index keys_from(Index first) const { return std::min(panel_width, positions_ - first); }
  float* dq_t_at(Index query) const { return dq_t_.data() + query * round_up(head_.size, lanes); }

  void sum_over_queries(const View& target, Index first, const Scratch& rows, const RightOperand<Format>& right,
                        const View& angles) const {
    const Index count = keys_from(first), words = words_of<Format>(positions_ - first);
    const Left left{reinterpret_cast<const std::byte*>(rows.data()), 4 * row_stride_};
    alignas(64) float sums[panel_width * panel_width];
    for (Index col = 0; col < head_.size; col += panel_width) {
      const Index cols = std::min(panel_width, head_.size - col);
      Format::multiply({left, right.at(col, first / Format::per_word), count, words, sums});
      store_unturned(head_.of(target).row_range(first, count).col_range(col, cols),
                     View::dense(sums, DType::f32, 1, count, panel_width).col_range(0, cols),
                     angles.col_range(col, cols), first);
    }
  }

  const AttentionBackward& op_;
  Head head_;
  Index positions_, row_stride_;
  Turned q_, k_;
  RightOperand<Format> queries_, queries_t_, douts_, douts_t_;
  LeftOperand<Format> keys_, keys_t_, values_;
  QueryTerms terms_;
  Scratch dq_t_;
  /// Blocks of keys add to each panel of dq in their own order.
  std::vector<Gate> dq_gates_;
};

}  // namespace

void attention_backward(const AttentionBackward& op) {
  if (op.in.q.dtype == DType::bf16) return for_each_head<HeadBackward<Bf16Format>>(op);
  for_each_head<HeadBackward<F32Format>>(op);
}

}  // namespace gyre::kernels::GYRE_ISA
