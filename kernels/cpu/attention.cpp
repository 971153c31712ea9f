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
class HeadForward {
 public:
  using Scope = Format::Scope;

  HeadForward(const Attention& op, const Head& head)
      : op_(op),
        head_(head),
        first_position_(op.in.k.rows - op.in.q.rows),
        q_(head.of(op.in.q), op.in.rope_table, first_position_),
        k_(head.of(op.in.k), op.in.rope_table, 0),
        queries_t_(q_.view().transposed()),
        keys_(k_.view()),
        values_t_(head.of(op.in.v).transposed()) {
    keys_.packed();
    values_t_.packed();
  }

  void take(Index first) const {
    const Index size = head_.size, position = first_position_ + first;
    const Index queries = std::min(panel_width, op_.in.q.rows - first), visible = position + queries;
    const Scratch weights(round_up(op_.in.k.rows, panel_width) * panel_width),
        out_t(round_up(size, lanes) * panel_width);
    Format::multiply({keys_.rows(), queries_t_.at(first), visible, words_of<Format>(size), weights.data()});
    const Softmax softmax = weigh_keys<Format>(weights.data(), visible, position, head_.logit_scale());
    Format::multiply({values_t_.rows(), weights.data(), size, words_of<Format>(visible), out_t.data()});
    for (Index v = 0; v < tile_vectors; ++v) {
      const Vec share = 1 / softmax.sum[v];
      float* sums = out_t.data() + v * lanes;
      for (Index i = 0; i < size; ++i) store(sums + i * panel_width, load(sums + i * panel_width) * share);
    }
    store_queries(head_.of(op_.out).row_range(first, queries), out_t.data());
    report(op_, softmax, head_.first_query(op_.in) + first, queries, head_.logit_scale());
  }

 private:
  const Attention& op_;
  Head head_;
  Index first_position_;
  Turned q_, k_;
  RightOperand<Format> queries_t_;
  LeftOperand<Format> keys_, values_t_;
};

}  // namespace

void attention(const Attention& op) {
  if (op.in.q.dtype == DType::bf16) return for_each_head<HeadForward<Bf16Format>>(op);
  for_each_head<HeadForward<F32Format>>(op);
}

}  // namespace gyre::kernels::GYRE_ISA
