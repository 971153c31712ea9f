#pragma once

#include <optional>

#include "core/error.hpp"
#include "kernels/cuda/attention_products.cuh"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/math.cuh"

// What attention's kernels share (FlashAttention-2, arXiv:2307.08691). A block owns some rows of one head,
// keeps them in shared memory, and streams the rows that they meet past them, a step at a time, in two buffers.

namespace gyre::kernels::cuda {

/// Heads are padded with zeros to `width`. Each warp owns `bands` bands of 16 rows.
template <class T, int padded_size, int warp_count, int band_count, int step_rows>
struct Tiling {
  using Element = T;
  using Tile = PaddedTile<T, padded_size>;
  static constexpr int width = padded_size, bands = band_count, step = step_rows;
  static constexpr int threads = warp_count * warp_size, warp_rows = 16 * bands, rows = warp_count * warp_rows;
  /// The elements in 16 bytes, and how many such chunks make a row.
  static constexpr int chunk = 16 / sizeof(T), chunks = width / chunk;

  /// A warp's logits of one step, and its rows of a result.
  using Scores = SumFragment[bands][step / 8];
  using Results = SumFragment[bands][width / 8];

  /// Shared memory is one tall tile.
  __device__ static Tile tile_at(int row) { return {Tile{shared_memory<T>()}.at(row, 0)}; }
};

/// Calls `work<T, width>()` for the heads' dtype and padded size.
template <class Work>
void with_head_type(const AttentionInputs& in, const Work& work) {
  const Index size = in.q.cols / in.heads;
  require(size <= max_head_size, "attention: on CUDA a head has at most {} elements, got {}", max_head_size,
          size);
  const auto with_width = [&]<class T>(T) {
    if (size <= 32) return work.template operator()<T, 32>();
    if (size <= 64) return work.template operator()<T, 64>();
    work.template operator()<T, max_head_size>();
  };
  if (in.q.dtype == DType::f32) return with_width(float{});
  with_width(BFloat16{});
}

/// Rows that hold heads side by side.
struct Heads {
  View view;
  /// RoPE's table from the first row's position on, if these rows are still to be turned.
  View angles;
  int size;
  /// Whether each head's rows are whole, aligned chunks.
  bool is_aligned;

  Heads(const View& rows, Index heads, const View& table = {})
      : view(rows),
        angles(table),
        size(static_cast<int>(rows.cols / heads)),
        is_aligned(has_aligned_rows(rows, 16 / size_of(rows.dtype)) && size * size_of(rows.dtype) % 16 == 0) {}

  /// The padding takes some valid angle, so that no load waits behind a branch.
  __device__ const float* angles_at(int row, int col) const {
    return static_cast<const float*>(angles.data) +
           std::min(row, static_cast<int>(view.rows) - 1) * angles.row_stride + (col < size ? col : 0);
  }
};

/// Queries or keys under RoPE. Each block that loads a row turns it again, so a row that many blocks load is
/// turned beforehand instead, by a kernel of its own; and so is one that is not aligned.
class Turned {
 public:
  Turned(const View& rows, const AttentionInputs& in, bool often_loaded)
      : heads_(rows, in.heads, in.rope_table.row_range(in.k.rows - rows.rows, rows.rows)) {
    if (!in.rope_table || (!often_loaded && heads_.is_aligned && has_aligned_rows(in.rope_table, 4))) return;
    scratch_.emplace(rows.size() * size_of(rows.dtype), Device::cuda);
    const View turned = View::dense(scratch_->data(), rows.dtype, rows.count, rows.rows, rows.cols);
    rope({turned, rows, heads_.angles});
    heads_ = {turned, in.heads};
  }

  const Heads& heads() const { return heads_; }

 private:
  Heads heads_;
  std::optional<Block> scratch_;
};

inline bool is_long(const AttentionInputs& in) { return in.q.rows > 256; }

/// A block's share of the work. The blocks of a head are neighbours, so they find each other's rows in the
/// cache.
struct Share {
  /// `index` counts the heads of all sequences.
  unsigned index, sequence, head;
  int first_row;

  /// Of a head's blocks, those with the most to do start first.
  __device__ Share(const Heads& owned, unsigned heads, int block_rows, bool last_first) {
    const unsigned blocks = (static_cast<unsigned>(owned.view.rows) + block_rows - 1) / block_rows;
    index = blockIdx.x / blocks;
    sequence = index / heads;
    head = index % heads;
    first_row =
        block_rows * static_cast<int>(last_first ? blocks - 1 - blockIdx.x % blocks : blockIdx.x % blocks);
  }

  template <class T>
  __device__ T* start_of(const Heads& heads, int row) const {
    return static_cast<T*>(heads.view.data) + offset_of(heads.view, sequence, row) + head * heads.size;
  }
};

inline Index blocks_for(const AttentionInputs& in, int block_rows) {
  return in.q.count * in.heads * ceil_div(in.q.rows, block_rows);
}

/// Calls visit(row, col) for the calling thread's chunks of a tile.
template <class Tiles, int rows, class Visit>
__device__ __forceinline__ void for_each_chunk(const Visit& visit) {
  constexpr int height = Tiles::threads / Tiles::chunks;
  static_assert(rows % height == 0);
#pragma unroll 4
  for (int row = 0; row < rows; row += height) {
    visit(row + thread_index() / Tiles::chunks, thread_index() % Tiles::chunks * Tiles::chunk);
  }
}

/// Starts to fill a tile from row `first` on, with zeros past the head's ends.
template <class Tiles, int rows>
__device__ __forceinline__ void start_loading(typename Tiles::Tile tile, const Heads& source,
                                              const Share& share, int first) {
  using T = Tiles::Element;
  const T* const start = share.start_of<T>(source, first);
  const int present = static_cast<int>(source.view.rows) - first;
  if (source.is_aligned) {
    for_each_chunk<Tiles, rows>([&](int row, int col) {
      const bool inside = row < present && col < source.size;
      copy_async(tile.at(row, col), inside ? start + row * source.view.row_stride + col : start,
                 inside ? 16 : 0);
    });
    return;
  }
#pragma unroll 1
  for (int i = thread_index(); i < rows * Tiles::width; i += Tiles::threads) {
    const int row = i / Tiles::width, col = i % Tiles::width;
    *tile.at(row, col) = row < present && col < source.size ? start[row * source.view.row_stride + col] : T{};
  }
}

/// Each thread turns the chunks that it copied itself, so it needs only its own copies to have landed.
template <class Tiles, int rows>
__device__ __forceinline__ void turn_loaded(typename Tiles::Tile tile, const Heads& source, int first) {
  if (source.angles.data == nullptr) return;
  for_each_chunk<Tiles, rows>([&](int row, int col) {
    const float* const angles = source.angles_at(first + row, col);
    using Chunk = Pack<typename Tiles::Element, Tiles::chunk>;
    Chunk chunk = aligned<Chunk>(tile.at(row, col));
#pragma unroll
    for (int i = 0; i < Tiles::chunk; i += 4) {
      const Quad by = aligned<Quad>(angles + i);
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        Pair pair = load_pair(&chunk[i + j]);
        turn(pair[0], pair[1], by[j], by[j + 1]);
        store_pair(&chunk[i + j], pair);
      }
    }
    aligned<Chunk>(tile.at(row, col)) = chunk;
  });
}

/// Calls visit(half, row) for the lane's two rows in each of the warp's bands: `half` counts them, and `row` is
/// counted from the warp's first.
template <class Tiles, class Visit>
__device__ __forceinline__ void for_each_own_row(const Visit& visit) {
#pragma unroll
  for (int half = 0; half < 2 * Tiles::bands; ++half) visit(half, half * 8 + lane_index() / 4);
}

/// Calls visit(value, col) for what the lane holds of one such row.
template <int bands, int count, class Visit>
__device__ __forceinline__ void for_each_value(SumFragment (&sums)[bands][count], int half,
                                               const Visit& visit) {
#pragma unroll
  for (int i = 0; i < 2 * count; ++i)
    visit(sums[half / 2][i / 2].values[half % 2 * 2 + i % 2], i / 2 * 8 + SumFragment::col(i));
}

/// Writes a warp's results, times scale(half), to rows from `first` on. They pass through `tile`, which is the
/// warp's alone, to leave in whole chunks.
template <class Tiles, class Scale>
__device__ __forceinline__ void store_results(const Heads& target, const Share& share, int first,
                                              const typename Tiles::Results& results, typename Tiles::Tile tile,
                                              const Scale& scale) {
  using T = Tiles::Element;
  const int present = static_cast<int>(target.view.rows) - first;
  sync_warp();
  for_each_own_row<Tiles>([&](int half, int row) {
#pragma unroll
    for (int block = 0; block < Tiles::width / 8; ++block) {
      const float* const values = results[half / 2][block].values + half % 2 * 2;
      store_pair(tile.at(row, block * 8 + SumFragment::col(0)),
                 {{values[0] * scale(half), values[1] * scale(half)}});
    }
  });
  sync_warp();

  T* const start = share.start_of<T>(target, first);
  const auto copy_out = [&]<int size>() {
#pragma unroll 2
    for (int i = lane_index() * size; i < Tiles::warp_rows * Tiles::width; i += warp_size * size) {
      const int row = i / Tiles::width, col = i % Tiles::width;
      if (row >= present || col >= target.size) continue;
      aligned<Pack<T, size>>(start + row * target.view.row_stride + col) =
          aligned<Pack<T, size>>(tile.at(row, col));
    }
  };
  if (target.is_aligned) return copy_out.template operator()<Tiles::chunk>();
  copy_out.template operator()<1>();
}

}  // namespace gyre::kernels::cuda
