#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/rows.cuh"

// The gradient needs neither atomics nor a sort. Tokens are cut into segments. In each, the first token with an
// id sums the rows of all that have it; then each row of the table adds up its sums, segment by segment. So a
// frequent token makes two short chains of additions, in a fixed order.

namespace gyre::kernels::cuda {
namespace {

struct EmbeddingParams {
  PackGrid grid;
  View out, table;
  const std::int32_t* ids;
};

template <int n>
__device__ void embedding_kernel(const EmbeddingParams& p) {
  p.grid.for_each<n>([&](Index, Index row, Index col) {
    Row<n>(p.out, row).write(col, Row<n>(p.table, p.ids[row]).read(col));
  });
}

constexpr int warps = 8;

/// A warp takes 32 packs of one row: grid x counts rows, and grid y such strips.
struct EmbeddingBackwardParams {
  /// `sums` has a row per token, of which only the first tokens' are written.
  View dtable, dout, sums;
  const std::int32_t* ids;
  /// [id][segment]: 1 + the first token there with that id, or 0.
  std::int32_t* firsts;
  int segments, segment_length;
};

__device__ __forceinline__ Index warp_row() { return Index{blockIdx.x} * warps + warp_index(); }
template <int n>
__device__ __forceinline__ Index lane_col() {
  return n * (Index{blockIdx.y} * warp_size + lane_index());
}

/// Adds the row that each lane in `lanes` names, in their order.
template <int n>
__device__ __forceinline__ Floats<n> add_rows(Floats<n> sum, const View& rows, std::uint32_t lanes,
                                              int named_row) {
  while (lanes != 0) {
    Fetched<n> packs[4] = {};
#pragma unroll
    for (Fetched<n>& pack : packs) {
      if (lanes == 0) break;
      const Row<n> row(rows, shuffle(named_row, lowest_bit(lanes)));
      if (lane_col<n>() < rows.cols) pack = row.fetch(lane_col<n>());
      lanes &= lanes - 1;
    }
#pragma unroll
    for (const Fetched<n>& pack : packs) sum = sum + pack.values();
  }
  return sum;
}

template <int n>
__device__ void sum_segments_kernel(const EmbeddingBackwardParams& p) {
  if (warp_row() >= p.dout.rows) return;
  const int token = static_cast<int>(warp_row()), id = p.ids[token], segment = token / p.segment_length;
  const int end = static_cast<int>(std::min<Index>((segment + 1) * p.segment_length, p.dout.rows));
  Floats<n> sum{};
  for (int first = segment * p.segment_length; first < end; first += warp_size) {
    const int other = first + lane_index();
    const std::uint32_t matches = ballot(other < end && p.ids[other] == id);
    if (matches != 0 && first + lowest_bit(matches) < token) return;
    sum = add_rows(sum, p.dout, matches, other);
  }
  if (lane_col<n>() < p.sums.cols) Row<n>(p.sums, token).write(lane_col<n>(), sum);
  if (lane_col<n>() == 0) p.firsts[Index{id} * p.segments + segment] = token + 1;
}

template <int n>
__device__ void add_segments_kernel(const EmbeddingBackwardParams& p) {
  const Index id = warp_row();
  if (id >= p.dtable.rows) return;
  Floats<n> sum{};
  std::uint32_t seen = 0;
  for (int first = 0; first < p.segments; first += warp_size) {
    const int segment = first + lane_index();
    const int token = segment < p.segments ? p.firsts[id * p.segments + segment] - 1 : -1;
    const std::uint32_t present = ballot(token >= 0);
    sum = add_rows(sum, p.sums, present, token);
    seen |= present;
  }
  const Row<n> row(p.dtable, id);
  if (seen != 0 && lane_col<n>() < p.dtable.cols) row.write(lane_col<n>(), row.read(lane_col<n>()) + sum);
}

}  // namespace

void embedding(const Embedding& op) {
  with_pack_size({op.out, op.table}, [&]<int n>() {
    launch_over<embedding_kernel<n>>(EmbeddingParams{{op.out, n}, op.out, op.table, op.ids});
  });
}

void embedding_backward(const EmbeddingBackward& op) {
  constexpr Index most_segments = 64, threads = warps * warp_size;
  const Index tokens = op.dout.rows, width = op.dout.cols, vocabulary = op.dtable.rows;
  const Index length = round_up(ceil_div(std::max<Index>(tokens, 1), most_segments), 2 * warp_size);
  const Index segments = ceil_div(tokens, length);
  const Block sums(tokens * width * size_of(DType::f32), Device::cuda);
  const Block firsts(vocabulary * segments * size_of(DType::i32), Device::cuda);
  map({.op = MapOp::fill, .out = View::dense(firsts.data(), DType::f32, 1, vocabulary, segments), .alpha = 0});
  const EmbeddingBackwardParams p{op.dtable,
                                  op.dout,
                                  View::dense(sums.data(), DType::f32, 1, tokens, width),
                                  op.ids,
                                  firsts.data<std::int32_t>(),
                                  static_cast<int>(segments),
                                  static_cast<int>(length)};
  with_pack_size({op.dtable, op.dout}, [&]<int n>() {
    const Index strips = ceil_div(width, n * warp_size);
    launch<sum_segments_kernel<n>, threads, 4>({{ceil_div(tokens, warps), strips}, threads}, p);
    launch<add_segments_kernel<n>, threads, 4>({{ceil_div(vocabulary, warps), strips}, threads}, p);
  });
}

}  // namespace gyre::kernels::cuda
