#include "kernels/cuda/attention.cuh"

// With P the softmax, dP = dout·vᵀ, and dS = P ⊙ (dP − dout·out of each query):
//   dq = dS·k/√size,   dk = dSᵀ·q/√size,   dv = Pᵀ·dout.
// One pass has blocks own queries, and a second has them own keys. Both form P and dP, which makes seven
// products in place of five, but no two blocks add to one row, and so the sums have a fixed order.

namespace gyre::kernels::cuda {
namespace {

enum class Owns : std::uint8_t { queries, keys };

// As large as fits 255 registers, and the 99 KB of shared memory that every card has.
template <class T, int width, Owns owns>
using BackwardTiling = std::conditional_t<
    std::is_same_v<T, float>, Tiling<T, width, width == 128 ? 2 : 4, 1, width == 128 ? 16 : 32>,
    Tiling<T, width, 4, width == 64 ? 2 : 1, width == 128 || (width == 64 && owns == Owns::keys) ? 32 : 64>>;

/// Of one query.
struct alignas(8) Figures {
  /// In bits.
  float log_sum_exp;
  /// dout·out, which is also the mean of dP under P.
  float mean_slope;
};

/// One side of the logits: q and dout, or k and v.
struct Side {
  Heads logit_factor, slope_factor;
};

struct AttentionBackwardParams {
  Side own, other;
  /// dq and out for the first pass, dk and dv for the second.
  Heads gradient, extra;
  unsigned heads;
  /// 1/√size.
  float scale;
  const float* log_sum_exp;
  /// From the first pass to the second, [head][padded_queries].
  Figures* figures;
  int padded_queries;
};

/// Shared memory: the block's own rows of both factors, two buffers for the other side's, and two for Figures.
template <class Tiles>
struct Buffers {
  using Tile = Tiles::Tile;
  static constexpr int rows = 2 * Tiles::rows + 4 * Tiles::step;
  static constexpr int bytes = Tile::bytes(rows) + 2 * Tiles::step * sizeof(Figures);

  __device__ static Tile own(int factor, int row = 0) { return Tiles::tile_at(factor * Tiles::rows + row); }
  __device__ static Tile other(int factor, int buffer, int row = 0) {
    return Tiles::tile_at(2 * Tiles::rows + (2 * buffer + factor) * Tiles::step + row);
  }
  __device__ static Figures* figures(int buffer) {
    return reinterpret_cast<Figures*>(Tiles::tile_at(rows).data) + buffer * Tiles::step;
  }
};

/// The figures of the lane's own queries, which are also left for the second pass. `out` waits in buffer 1.
template <class Tiles>
__device__ __forceinline__ void find_figures(const AttentionBackwardParams& p, const Share& share,
                                             Figures (&figures)[2 * Tiles::bands]) {
  const int queries = static_cast<int>(p.gradient.view.rows), warp_row = warp_index() * Tiles::warp_rows;
  for_each_own_row<Tiles>([&](int half, int row) {
    float dot = 0;
#pragma unroll
    for (int block = 0; block < Tiles::width; block += 8) {
      const Pair dout = load_pair(Buffers<Tiles>::own(1, warp_row).at(row, block + SumFragment::col(0)));
      const Pair out = load_pair(Buffers<Tiles>::other(0, 1, warp_row).at(row, block + SumFragment::col(0)));
      dot += dout[0] * out[0] + dout[1] * out[1];
    }
    const int query = share.first_row + warp_row + row;
    figures[half] = {query < queries ? p.log_sum_exp[Index{share.index} * queries + query] * log2_e : 0,
                     fold_lanes(dot, Sum{}, 4)};
    if (lane_index() % 4 == 0) p.figures[Index{share.index} * p.padded_queries + query] = figures[half];
  });
}

/// From the gradient of turned rows to that of the rows themselves.
template <class Tiles>
__device__ __forceinline__ void turn_back(typename Tiles::Results& gradient, const Heads& heads,
                                          int first_row) {
  if (heads.angles.data == nullptr) return;
  for_each_own_row<Tiles>([&](int half, int row) {
#pragma unroll
    for (int block = 0; block < Tiles::width / 8; ++block) {
      const float* const angles = heads.angles_at(first_row + row, block * 8 + SumFragment::col(0));
      float* const pair = gradient[half / 2][block].values + half % 2 * 2;
      turn(pair[0], pair[1], angles[0], -angles[1]);
    }
  });
}

template <class Tiles, Owns owns>
__device__ void attention_backward_kernel(const AttentionBackwardParams& p) {
  using Shared = Buffers<Tiles>;
  constexpr bool owns_keys = owns == Owns::keys;
  const Share share(p.gradient, p.heads, Tiles::rows, !owns_keys);
  const int positions = static_cast<int>(p.gradient.view.rows), warp_row = warp_index() * Tiles::warp_rows;
  const int first_row = share.first_row + warp_row;
  // A query meets the keys up to its own position, and a key the queries from there on.
  const int begin = owns_keys ? share.first_row : 0;
  const int end = owns_keys ? positions : std::min(share.first_row + Tiles::rows, positions);
  const auto start_step = [&](int other, int buffer) {
    start_loading<Tiles, Tiles::step>(Shared::other(0, buffer), p.other.logit_factor, share, other);
    start_loading<Tiles, Tiles::step>(Shared::other(1, buffer), p.other.slope_factor, share, other);
    if (const int i = 2 * thread_index(); owns_keys && i < Tiles::step) {
      copy_async(Shared::figures(buffer) + i, p.figures + Index{share.index} * p.padded_queries + other + i);
    }
    commit_copies();
  };

  start_loading<Tiles, Tiles::rows>(Shared::own(0), p.own.logit_factor, share, share.first_row);
  start_loading<Tiles, Tiles::rows>(Shared::own(1), p.own.slope_factor, share, share.first_row);
  if constexpr (!owns_keys) {
    static_assert(Tiles::rows <= 2 * Tiles::step);
    start_loading<Tiles, Tiles::rows>(Shared::other(0, 1), p.extra, share, share.first_row);
  }
  start_step(begin, 0);
  wait_for_copies();
  turn_loaded<Tiles, Tiles::rows>(Shared::own(0), p.own.logit_factor, share.first_row);
  Figures own_figures[2 * Tiles::bands] = {};
  if constexpr (!owns_keys) {
    sync_block();
    find_figures<Tiles>(p, share, own_figures);
  }

  typename Tiles::Results gradient = {}, dv = {};
#pragma unroll 1
  for (int other = begin, buffer = 0; other < end; other += Tiles::step, buffer ^= 1) {
    wait_for_copies();
    turn_loaded<Tiles, Tiles::step>(Shared::other(0, buffer), p.other.logit_factor, other);
    sync_block();  // This step's buffer is full, and every warp has left the other.
    if (other + Tiles::step < end) start_step(other + Tiles::step, buffer ^ 1);
    // The column of this step that is at the position of the warp's first row.
    const int diagonal = first_row - other;
    const bool all_after = diagonal + Tiles::warp_rows <= 0, all_before = diagonal >= Tiles::step;
    if ((owns_keys ? all_before : all_after) || first_row >= positions) continue;

    const auto figures_of = [&](int half, int col) {
      return owns_keys ? Shared::figures(buffer)[col] : own_figures[half];
    };
    typename Tiles::Scores weights = {}, slopes = {};
    add_dot_products(weights, Shared::own(0, warp_row), Shared::other(0, buffer));
    if (!all_after && !all_before) {
      for_each_own_row<Tiles>([&](int half, int row) {
        for_each_value(weights, half, [&](float& score, int col) {
          score = (owns_keys ? col < diagonal + row : col > diagonal + row) ? -infinity : score;
        });
      });
    }
    for_each_own_row<Tiles>([&](int half, int) {
      for_each_value(weights, half, [&](float& score, int col) {
        score = fast_exp2(score * (p.scale * log2_e) - figures_of(half, col).log_sum_exp);
      });
      for_each_value(slopes, half, [&](float& slope, int col) { slope = -figures_of(half, col).mean_slope; });
    });
    add_dot_products(slopes, Shared::own(1, warp_row), Shared::other(1, buffer));
#pragma unroll
    for (int i = 0; i < Tiles::bands * Tiles::step / 2; ++i) {
      constexpr int per_band = Tiles::step / 2;
      slopes[i / per_band][i % per_band / 4].values[i % 4] *=
          weights[i / per_band][i % per_band / 4].values[i % 4];
    }
    if constexpr (owns_keys) add_weighted_rows(dv, weights, Shared::other(1, buffer));
    add_weighted_rows(gradient, slopes, Shared::other(0, buffer));
  }
  if (first_row >= positions) return;
  turn_back<Tiles>(gradient, p.gradient, first_row);
  store_results<Tiles>(p.gradient, share, first_row, gradient, Shared::own(0, warp_row),
                       [&](int) { return p.scale; });
  if constexpr (owns_keys)
    store_results<Tiles>(p.extra, share, first_row, dv, Shared::own(1, warp_row), [](int) { return 1.F; });
}

}  // namespace

void attention_backward(const AttentionBackward& op) {
  const AttentionInputs& in = op.in;
  with_head_type(in, [&]<class T, int width>() {
    const Turned q(in.q, in, is_long(in)), k(in.k, in, is_long(in));
    const Side queries{q.heads(), {op.dout, in.heads}}, keys{k.heads(), {in.v, in.heads}};
    const auto padded_queries =
        static_cast<int>(round_up(in.q.rows, BackwardTiling<T, width, Owns::queries>::rows));
    const Block figures(in.q.count * in.heads * padded_queries * Index{sizeof(Figures)}, Device::cuda);
    const auto pass = [&]<Owns owns>(const Side& own, const Side& other, const View& gradient,
                                     const View& extra) {
      using Tiles = BackwardTiling<T, width, owns>;
      static_assert(BackwardTiling<T, width, Owns::queries>::rows % Tiles::step == 0,
                    "figures are read a step at a time");
      launch<attention_backward_kernel<Tiles, owns>, Tiles::threads, 2>(
          {{blocks_for(in, Tiles::rows)}, Tiles::threads, Buffers<Tiles>::bytes},
          AttentionBackwardParams{own,
                                  other,
                                  {gradient, in.heads, in.rope_table},
                                  {extra, in.heads},
                                  static_cast<unsigned>(in.heads),
                                  1 / std::sqrt(static_cast<float>(q.heads().size)),
                                  op.log_sum_exp,
                                  figures.data<Figures>(),
                                  padded_queries});
    };
    pass.template operator()<Owns::queries>(queries, keys, op.dq, op.out);
    pass.template operator()<Owns::keys>(keys, queries, op.dk, op.dv);
  });
}

}  // namespace gyre::kernels::cuda
