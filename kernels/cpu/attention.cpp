#include "kernels/cpu/attention.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

/// For each query of a panel, with t = (logit − peak)·log₂e.
struct Softmax {
  /// The largest q·k.
  Vec peak[tile_vectors];
  /// Σ 2ᵗ
  Vec sum[tile_vectors];
  /// Σ t·2ᵗ
  Vec moment[tile_vectors];
};

/// Replaces products q·k of keys × panel_width by the words of their weights 2ᵗ. The panel's first query is at
/// `position`, and rows from `keys` on are padding.
template <class Format>
Softmax weigh_keys(float* products, Index keys, Index position, float logit_scale) {
  const Index words = words_of<Format>(keys);
  for (Index key = position + 1; key < words * Format::per_word; ++key) {
    for (Index v = 0; v < tile_vectors; ++v) {
      float* row = products + key * panel_width + v * lanes;
      store(row, key >= keys ? splat(-infinity) : sees_key(v, key - position) ? load(row) : splat(-infinity));
    }
  }
  Softmax softmax{};
  for (Index v = 0; v < tile_vectors; ++v) softmax.peak[v] = load(products + v * lanes);
  for (Index key = 1; key < keys; ++key) {
    for (Index v = 0; v < tile_vectors; ++v) {
      softmax.peak[v] = max(softmax.peak[v], load(products + key * panel_width + v * lanes));
    }
  }
  for (Index word = 0; word < words; ++word) {
#pragma GCC unroll 4
    for (Index v = 0; v < tile_vectors; ++v) {
      const auto weight = [&](Index half) {
        const Vec product = load(products + (word * Format::per_word + half) * panel_width + v * lanes);
        const Vec t = max(splat(-127), (product - softmax.peak[v]) * (logit_scale * log2_e));
        const Vec power = exp2_in_range<Format::precision>(t);
        softmax.sum[v] += power;
        softmax.moment[v] += t * power;
        return power;
      };
      store(products + word * panel_width + v * lanes, Format::across(weight));
    }
  }
  return softmax;
}

void report(const Attention& op, const Softmax& softmax, Index first, Index queries, float logit_scale) {
  for_each_vector(queries, [&](Index i, auto extent) {
    const Index v = i / lanes;
    const Vec peak = softmax.peak[v] * logit_scale, log_sum = log_of_normal(softmax.sum[v]);
    if (op.log_sum_exp != nullptr) store(op.log_sum_exp + first + i, peak + log_sum, extent);
    if (op.peak != nullptr) store(op.peak + first + i, peak, extent);
    if (op.entropy != nullptr)
      store(op.entropy + first + i, log_sum - ln_2 * softmax.moment[v] / softmax.sum[v], extent);
  });
}

/// A panel of queries at a time: Sᵀ = K·Qᵀ over the keys that it can see, the softmax, then Outᵀ = Vᵀ·Pᵀ.
template <class Format>
void attend(const Attention& op, const Head& head) {
  [[maybe_unused]] const typename Format::Scope scope;
  const AttentionInputs& in = op.in;
  const Index first_position = in.k.rows - in.q.rows;
  const Turned q(head.of(in.q), in.rope_table, first_position), k(head.of(in.k), in.rope_table, 0);
  const RightOperand<Format> queries_t(q.view().transposed());
  const LeftOperand<Format> key_operand(k.view()), value_operand(head.of(in.v).transposed());
  const Left keys = key_operand.packed(), values_t = value_operand.packed();
  const Scratch weights(round_up(in.k.rows, panel_width) * panel_width),
      out_t(round_up(head.size, lanes) * panel_width);

  for (Index first = 0; first < in.q.rows; first += panel_width) {
    const Index queries = std::min(panel_width, in.q.rows - first), visible = first_position + first + queries;
    Format::multiply({keys, queries_t.at(first), visible, words_of<Format>(head.size), weights.data()});
    const Softmax softmax =
        weigh_keys<Format>(weights.data(), visible, first_position + first, head.logit_scale());
    Format::multiply({values_t, weights.data(), head.size, words_of<Format>(visible), out_t.data()});
    for (Index v = 0; v < tile_vectors; ++v) {
      const Vec share = 1 / softmax.sum[v];
      float* sums = out_t.data() + v * lanes;
      for (Index i = 0; i < head.size; ++i) store(sums + i * panel_width, load(sums + i * panel_width) * share);
    }
    store_queries(head.of(op.out).row_range(first, queries), out_t.data());
    report(op, softmax, head.first_query(in) + first, queries, head.logit_scale());
  }
}

}  // namespace

void attention(const Attention& op) {
  const auto run = op.in.q.dtype == DType::bf16 ? attend<Bf16Format> : attend<F32Format>;
  for_each_head(op.in, [&](const Head& head) { run(op, head); });
}

}  // namespace gyre::kernels::GYRE_ISA
