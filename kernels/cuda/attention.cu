#include "kernels/cuda/attention.cuh"

namespace gyre::kernels::cuda {
namespace {

// Two bands halve the reads of shared memory, where the registers allow it. The narrowest heads come in small
// models, which need many blocks more than they need that.
template <class T, int width>
using ForwardTiling =
    std::conditional_t<std::is_same_v<T, float>, Tiling<T, width, 4, 1, width == 128 ? 16 : 32>,
                       Tiling<T, width, 4, width == 64 ? 2 : 1, 64>>;

struct AttentionParams {
  Heads out, q, k, v;
  unsigned heads;
  /// From q·k to a logit in bits.
  float scale;
  float *log_sum_exp, *peak, *entropy;
};

/// A query's softmax so far, in bits: with x = logit − peak, the lane's share of Σ 2ˣ and of Σ x·2ˣ.
struct Softmax {
  float peak = std::numeric_limits<float>::lowest() / 2, sum = 0, moment = 0;
};

/// Turns a step's products for one row into 2ˣ, and gives the factor by which all earlier ones shrink.
template <class Scores>
__device__ __forceinline__ float weigh(const AttentionParams& p, Softmax& softmax, Scores& scores, int half) {
  float largest = -infinity;
  for_each_value(scores, half, [&](float score, int) { largest = fmaxf(largest, score); });
  largest = fold_lanes(largest, [](float a, float b) { return fmaxf(a, b); }, 4);
  const float peak = fmaxf(softmax.peak, largest * p.scale), drop = softmax.peak - peak,
              shrink = fast_exp2(drop);
  softmax = {peak, softmax.sum * shrink, (softmax.moment + drop * softmax.sum) * shrink};
  if (p.entropy != nullptr) {
    for_each_value(scores, half, [&](float score, int) {
      const float x = fmaxf(score * p.scale - peak, -200);
      softmax.moment += x * fast_exp2(x);
    });
  }
  for_each_value(scores, half,
                 [&](float& score, int) { softmax.sum += score = fast_exp2(score * p.scale - peak); });
  return shrink;
}

template <class Tiles>
__device__ void attention_kernel(const AttentionParams& p) {
  const Share share(p.q, p.heads, Tiles::rows, true);
  const int queries = static_cast<int>(p.q.view.rows), earlier_keys = static_cast<int>(p.k.view.rows) - queries;
  const int end_key = earlier_keys + std::min(share.first_row + Tiles::rows, queries);
  const int first_row = share.first_row + warp_index() * Tiles::warp_rows;
  const auto own_queries = Tiles::tile_at(warp_index() * Tiles::warp_rows);
  const auto keys_at = [](int key) {
    return Tiles::tile_at(Tiles::rows + key / Tiles::step % 2 * Tiles::step);
  };
  const auto values_at = [](int key) {
    return Tiles::tile_at(Tiles::rows + (key / Tiles::step % 2 + 2) * Tiles::step);
  };
  const auto start_step = [&](int key) {
    start_loading<Tiles, Tiles::step>(keys_at(key), p.k, share, key);
    start_loading<Tiles, Tiles::step>(values_at(key), p.v, share, key);
    commit_copies();
  };

  start_loading<Tiles, Tiles::rows>(Tiles::tile_at(0), p.q, share, share.first_row);
  start_step(0);
  wait_for_copies();
  turn_loaded<Tiles, Tiles::rows>(Tiles::tile_at(0), p.q, share.first_row);

  typename Tiles::Results out = {};
  Softmax softmax[2 * Tiles::bands];
#pragma unroll 1
  for (int key = 0; key < end_key; key += Tiles::step) {
    wait_for_copies();
    turn_loaded<Tiles, Tiles::step>(keys_at(key), p.k, key);
    sync_block();  // This step's buffer is full, and every warp has left the other.
    if (key + Tiles::step < end_key) start_step(key + Tiles::step);
    // The last column of this step that the warp's first query sees.
    const int diagonal = earlier_keys + first_row - key;
    if (diagonal + Tiles::warp_rows <= 0 || first_row >= queries) continue;

    typename Tiles::Scores scores = {};
    add_dot_products(scores, own_queries, keys_at(key));
    if (diagonal < Tiles::step - 1) {
      for_each_own_row<Tiles>([&](int half, int row) {
        for_each_value(scores, half,
                       [&](float& score, int col) { score = col > diagonal + row ? -infinity : score; });
      });
    }
    for_each_own_row<Tiles>([&](int half, int) {
      const float shrink = weigh(p, softmax[half], scores, half);
      for_each_value(out, half, [&](float& value, int) { value *= shrink; });
    });
    add_weighted_rows(out, scores, values_at(key));
  }
  if (first_row >= queries) return;

  float reciprocals[2 * Tiles::bands];
  for_each_own_row<Tiles>([&](int half, int row) {
    const float sum = fold_lanes(softmax[half].sum, Sum{}, 4),
                moment = fold_lanes(softmax[half].moment, Sum{}, 4);
    reciprocals[half] = fast_reciprocal(sum);
    if (lane_index() % 4 != 0 || first_row + row >= queries) return;
    const Index at = Index{share.index} * queries + first_row + row;
    const float bits = log2f(sum);
    if (p.log_sum_exp != nullptr) p.log_sum_exp[at] = (softmax[half].peak + bits) * ln_2;
    if (p.peak != nullptr) p.peak[at] = softmax[half].peak * ln_2;
    if (p.entropy != nullptr) p.entropy[at] = (bits - moment * reciprocals[half]) * ln_2;
  });
  store_results<Tiles>(p.out, share, first_row, out, own_queries, [&](int half) { return reciprocals[half]; });
}

}  // namespace

void attention(const Attention& op) {
  const AttentionInputs& in = op.in;
  with_head_type(in, [&]<class T, int width>() {
    using Tiles = ForwardTiling<T, width>;
    const Turned q(in.q, in, false), k(in.k, in, is_long(in));
    launch<attention_kernel<Tiles>, Tiles::threads, 2>(
        {{blocks_for(in, Tiles::rows)}, Tiles::threads, Tiles::Tile::bytes(Tiles::rows + 4 * Tiles::step)},
        AttentionParams{{op.out, in.heads},
                        q.heads(),
                        k.heads(),
                        {in.v, in.heads},
                        static_cast<unsigned>(in.heads),
                        log2_e / std::sqrt(static_cast<float>(q.heads().size)),
                        op.log_sum_exp,
                        op.peak,
                        op.entropy});
  });
}

}  // namespace gyre::kernels::cuda
