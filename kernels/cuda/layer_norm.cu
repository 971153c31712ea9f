#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/rows.cuh"

// A warp takes a row, and grid y counts matrices. Only its first pass over the row waits for memory; the others
// find it in the cache.

namespace gyre::kernels::cuda {
namespace {

constexpr int forward_rows = 8, backward_rows = 16;

/// Calls visit(col) for the lane's packs of a row.
template <int n, class Visit>
__device__ __forceinline__ void for_each_pack(const View& view, const Visit& visit) {
#pragma unroll 2
  for (int col = n * lane_index(); col < static_cast<int>(view.cols); col += n * warp_size) visit(col);
}

/// Of a row, from each lane's sums.
template <int n>
__device__ __forceinline__ float mean_of(const Floats<n>& sums, const View& view) {
  float sum = 0;
#pragma unroll
  for (const float part : sums.values) sum += part;
  return fold_lanes(sum, Sum{}) / static_cast<float>(view.cols);
}

/// A row's place among those of all the matrices.
__device__ __forceinline__ Index place_of(const View& view, Index row) { return blockIdx.y * view.rows + row; }

struct Moments {
  float mean, scale;

  __device__ static Moments of(const float* moments, Index row) {
    return {moments[2 * row], moments[2 * row + 1]};
  }
  template <int n>
  __device__ Floats<n> normalised(const Floats<n>& x) const {
    return each<n>([&](int i) { return (x[i] - mean) * scale; });
  }
};

struct LayerNormParams {
  View y, x, gain, shift;
  float* moments;
  float epsilon;
  bool centred;
};

template <int n>
__device__ void layer_norm_kernel(const LayerNormParams& p) {
  const Index row = Index{blockIdx.x} * forward_rows + warp_index();
  if (row >= p.x.rows) return;
  const Row<n> x(p.x, row, blockIdx.y);
  Floats<n> sums{}, squares{};
  if (p.centred) for_each_pack<n>(p.x, [&](Index col) { sums = sums + x.read(col); });
  const float mean = mean_of(sums, p.x);
  for_each_pack<n>(p.x, [&](Index col) {
    const Floats<n> centred = Moments{mean, 1}.normalised(x.read(col));
    squares = squares + centred * centred;
  });
  const Moments moments{mean, 1 / sqrtf(mean_of(squares, p.x) + p.epsilon)};
  for_each_pack<n>(p.x, [&](Index col) {
    const Fetched<n> gain = Row<n>(p.gain).fetch(col), shift = Row<n>(p.shift).fetch(col);
    Row<n>(p.y, row, blockIdx.y).write(col, moments.normalised(x.read(col)) * gain.values() + shift.values());
  });
  if (lane_index() < 2)
    p.moments[2 * place_of(p.x, row) + lane_index()] = lane_index() == 0 ? moments.mean : moments.scale;
}

struct LayerNormBackwardParams {
  /// `old` is dx if that is added to. Matrix b of `affine` receives block b's share of the two gradients.
  View dx, old, affine, dy, x, gain;
  const float* moments;
  bool centred;
};

template <int n>
__device__ __forceinline__ void write_dx(const LayerNormBackwardParams& p, Index row) {
  const Moments moments = Moments::of(p.moments, place_of(p.x, row));
  struct Terms {
    Floats<n> g, normalised;
  };
  const auto terms_at = [&](Index col) -> Terms {
    const Fetched<n> dy = Row<n>(p.dy, row, blockIdx.y).fetch(col), x = Row<n>(p.x, row, blockIdx.y).fetch(col),
                     gain = Row<n>(p.gain).fetch(col);
    return {gain.values() * dy.values(), moments.normalised(x.values())};
  };
  Floats<n> sums{}, products{};
  for_each_pack<n>(p.x, [&](Index col) {
    const Terms terms = terms_at(col);
    sums = sums + terms.g;
    products = products + terms.g * terms.normalised;
  });
  const float mean_g = p.centred ? mean_of(sums, p.x) : 0, mean_product = mean_of(products, p.x);
  for_each_pack<n>(p.x, [&](Index col) {
    const Fetched<n> old = Row<n>(p.old, row, blockIdx.y).fetch(col);
    const Terms terms = terms_at(col);
    Row<n>(p.dx, row, blockIdx.y).write(col, old.values() + each<n>([&](int i) {
                                               return (terms.g[i] - mean_g -
                                                       terms.normalised[i] * mean_product) *
                                                      moments.scale;
                                             }));
  });
}

template <int n>
__device__ void layer_norm_backward_kernel(const LayerNormBackwardParams& p) {
  const Index first = Index{blockIdx.x} * backward_rows, end = std::min(first + backward_rows, p.x.rows);
  if (first + warp_index() < end) write_dx<n>(p, first + warp_index());

  const Index share = Index{blockIdx.y} * gridDim.x + blockIdx.x;
  // Then a thread takes a pack of columns, down the block's rows. The barrier only keeps those in the cache.
  sync_block();
  for (Index col = n * thread_index(); col < p.x.cols; col += n * blockDim.x) {
    Floats<n> dgain{}, dshift{};
#pragma unroll 4
    for (Index row = first; row < end; ++row) {
      const Fetched<n> dy = Row<n>(p.dy, row, blockIdx.y).fetch(col),
                       x = Row<n>(p.x, row, blockIdx.y).fetch(col);
      dgain = dgain + dy.values() * Moments::of(p.moments, place_of(p.x, row)).normalised(x.values());
      dshift = dshift + dy.values();
    }
    Row<n>(p.affine, 0, share).write(col, dgain);
    Row<n>(p.affine, 1, share).write(col, dshift);
  }
}

}  // namespace

void layer_norm(const LayerNorm& op) {
  constexpr int threads = forward_rows * warp_size;
  const LayerNormParams p{
      op.y, op.x, row_of(op.gain, op.x.cols), row_of(op.shift, op.x.cols), op.moments, op.epsilon, op.centred};
  with_pack_size({p.y, p.x, p.gain, p.shift}, [&]<int n>() {
    launch<layer_norm_kernel<n>, threads, 3>({{ceil_div(op.x.rows, forward_rows), op.x.count}, threads}, p);
  });
}

void layer_norm_backward(const LayerNormBackward& op) {
  constexpr int threads = backward_rows * warp_size;
  const Index width = op.x.cols, blocks = ceil_div(op.x.rows, backward_rows);
  const Block scratch(op.x.count * blocks * 2 * width * size_of(DType::f32), Device::cuda);
  const View shares = View::dense(scratch.data(), DType::f32, op.x.count * blocks, 2, width);
  const LayerNormBackwardParams p{op.dx, op.accumulate ? op.dx : View{}, shares,     op.dy,
                                  op.x,  row_of(op.gain, width),         op.moments, op.centred};
  with_pack_size({p.dx, p.dy, p.x, p.gain}, [&]<int n>() {
    launch<layer_norm_backward_kernel<n>, threads, n == 1 ? 1 : 2>({{blocks, op.x.count}, threads}, p);
  });
  reduce({ReduceOp::sum, View::dense(op.affine_gradients, DType::f32, 1, 2, width), shares});
}

}  // namespace gyre::kernels::cuda
