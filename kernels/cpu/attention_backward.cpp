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

template <class Format>
void attend_backward(const AttentionBackward& op, const Head& head) {
  [[maybe_unused]] const typename Format::Scope scope;
  const View& table = op.in.rope_table;
  const Index positions = op.in.q.rows, size = head.size, padded_size = round_up(size, lanes);
  const Index padded_positions = round_up(positions, panel_width), size_words = words_of<Format>(size);
  const Turned q(head.of(op.in.q), table, 0), k(head.of(op.in.k), table, 0);
  const View dout = head.of(op.dout);
  const RightOperand<Format> queries(q.view()), queries_t(q.view().transposed()), douts(dout),
      douts_t(dout.transposed());
  const LeftOperand<Format> key_operand(k.view()), key_t_operand(k.view().transposed()),
      value_operand(head.of(op.in.v));
  const Left keys = key_operand.packed(), keys_t = key_t_operand.packed(), values = value_operand.packed();
  const QueryTerms terms(op, head);

  const Index row_stride = left_stride<Format>(padded_positions);
  const Scratch weight_rows(panel_width * row_stride), dproduct_rows(panel_width * row_stride);
  const Scratch dq_t(padded_positions * padded_size), dq(panel_width * size);
  alignas(64) float products[panel_width * panel_width] = {}, dp[panel_width * panel_width] = {};

  for (Index first = 0; first < positions; first += panel_width) {
    const Index count = std::min(panel_width, positions - first), first_word = first / Format::per_word;
    for (Index query = first; query < positions; query += panel_width) {
      Format::multiply({keys.from(first), queries_t.at(query), count, size_words, products});
      Format::multiply({values.from(first), douts_t.at(query), count, size_words, dp});
      const Index word = (query - first) / Format::per_word;
      (query == first ? differentiate_block<Format, true>
                      : differentiate_block<Format, false>)(products, dp, terms, query, head.logit_scale(),
                                                            weight_rows.data() + word,
                                                            dproduct_rows.data() + word, row_stride);
      Format::multiply({keys_t.from(0, first_word), dp, size, words_of<Format>(count),
                        dq_t.data() + query * padded_size, first > 0});
    }

    const auto sum_over_queries = [&](const View& target, const Scratch& rows,
                                      const RightOperand<Format>& right, const View& angles) {
      const Left left{reinterpret_cast<const std::byte*>(rows.data()), 4 * row_stride};
      for (Index col = 0; col < size; col += panel_width) {
        const Index cols = std::min(panel_width, size - col);
        Format::multiply(
            {left, right.at(col, first_word), count, words_of<Format>(positions - first), products});
        store_unturned(head.of(target).row_range(first, count).col_range(col, cols),
                       View::dense(products, DType::f32, 1, count, panel_width).col_range(0, cols),
                       angles.col_range(col, cols), first);
      }
    };
    sum_over_queries(op.dv, weight_rows, douts, {});
    sum_over_queries(op.dk, dproduct_rows, queries, table);
    // The queries at these positions see no later key, so their gradient is whole.
    const View dq_block = View::dense(dq.data(), DType::f32, 1, count, size);
    store_queries(dq_block, dq_t.data() + first * padded_size);
    store_unturned(head.of(op.dq).row_range(first, count), dq_block, table, first);
  }
}

}  // namespace

void attention_backward(const AttentionBackward& op) {
  const auto run = op.in.q.dtype == DType::bf16 ? attend_backward<Bf16Format> : attend_backward<F32Format>;
  for_each_head(op.in, [&](const Head& head) { run(op, head); });
}

}  // namespace gyre::kernels::GYRE_ISA
