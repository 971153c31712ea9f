#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/math.cuh"
#include "kernels/cuda/rows.cuh"

namespace gyre::kernels::cuda {
namespace {

struct MapParams {
  PackGrid grid;
  MapOp op;
  View out, a, b;
  bool accumulate;
  float alpha, beta;
};

template <int n>
__device__ __forceinline__ Floats<n> mapped(const MapParams& p, const Floats<n>& a, const Floats<n>& b) {
  const float alpha = p.alpha, beta = p.beta;
  switch (p.op) {
    case MapOp::fill: return each<n>([&](int) { return alpha; });
    case MapOp::scale: return each<n>([&](int i) { return alpha * a[i]; });
    case MapOp::combine: return each<n>([&](int i) { return alpha * a[i] + beta * b[i]; });
    case MapOp::multiply: return each<n>([&](int i) { return alpha * a[i] * b[i]; });
    case MapOp::divide: return each<n>([&](int i) { return alpha * a[i] / b[i]; });
    case MapOp::clamp: return each<n>([&](int i) { return a[i] < alpha ? alpha : a[i] > beta ? beta : a[i]; });
    case MapOp::exp: return each<n>([&](int i) { return expf(a[i]); });
    case MapOp::log: return each<n>([&](int i) { return logf(a[i]); });
    case MapOp::sqrt: return each<n>([&](int i) { return sqrtf(a[i]); });
    case MapOp::tanh: return each<n>([&](int i) { return tanhf(a[i]); });
    case MapOp::gelu: return each<n>([&](int i) { return gelu(a[i]).value; });
    case MapOp::gelu_backward: return each<n>([&](int i) { return b[i] * gelu(a[i]).slope; });
    case MapOp::tanh_backward: return each<n>([&](int i) { return b[i] * (1 - a[i] * a[i]); });
    case MapOp::relu_backward: return each<n>([&](int i) { return a[i] > 0 ? b[i] : 0; });
  }
  return {};
}

/// An operand that repeats one element along its rows is read once, so it does not cost the others their quads.
template <int n>
__device__ __forceinline__ Fetched<n> fetch_or_repeat(const View& view, Index matrix, Index row, Index col) {
  if (n == 1 || view.data == nullptr || view.col_stride != 0) return Row<n>(view, row, matrix).fetch(col);
  const float value = load(view, offset_of(view, matrix, row));
  return {std::bit_cast<Pack<std::uint32_t, n>>(each<n>([&](int) { return value; })), DType::f32};
}

template <int n>
__device__ void map_kernel(const MapParams& p) {
  p.grid.for_each<n>([&](Index matrix, Index row, Index col) {
    const Row<n> out(p.out, row, matrix);
    const Fetched<n> a = fetch_or_repeat<n>(p.a, matrix, row, col),
                     b = fetch_or_repeat<n>(p.b, matrix, row, col);
    const Fetched<n> old = p.accumulate ? out.fetch(col) : Fetched<n>{};
    const Floats<n> result = mapped(p, a.values(), b.values());
    out.write(col, p.accumulate ? result + old.values() : result);
  });
}

struct DropoutParams {
  PackGrid grid;
  View out, x;
  Random random;
  Index first_draw;
  /// Random::uniform < rate, in the integers that it is made of.
  std::uint64_t least_kept;
  float boost;
};

template <int n>
__device__ void dropout_kernel(const DropoutParams& p) {
  p.grid.for_each<n>([&](Index, Index, Index col) {
    const Floats<n> x = Row<n>(p.x).read(col);
    Row<n>(p.out).write(col, each<n>([&](int i) {
                          return p.random.bits(p.first_draw + col + i) >> 11 < p.least_kept ? 0
                                                                                            : x[i] * p.boost;
                        }));
  });
}

/// A running average, and what corrects it for its start at zero.
struct Average {
  View values;
  float keep, take, correction;

  Average(float* data, Index size, double beta, Index step)
      : values(row_of(data, size)), keep(beta), take(1 - beta), correction(1 / (1 - std::pow(beta, step))) {}
};

struct AdamParams {
  PackGrid grid;
  View direction, gradient;
  Average mean, square;
  float epsilon;
};

template <int n>
__device__ void adam_kernel(const AdamParams& p) {
  p.grid.for_each<n>([&](Index, Index, Index col) {
    const Fetched<n> gradient = Row<n>(p.gradient).fetch(col), mean = Row<n>(p.mean.values).fetch(col),
                     square = Row<n>(p.square.values).fetch(col);
    const Floats<n> g = gradient.values();
    const Floats<n> m = each<n>([&](int i) { return p.mean.keep * mean.values()[i] + p.mean.take * g[i]; });
    const Floats<n> v =
        each<n>([&](int i) { return p.square.keep * square.values()[i] + p.square.take * g[i] * g[i]; });
    Row<n>(p.mean.values).write(col, m);
    Row<n>(p.square.values).write(col, v);
    Row<n>(p.direction).write(col, each<n>([&](int i) {
                                return m[i] * p.mean.correction /
                                       (sqrtf(v[i] * p.square.correction) + p.epsilon);
                              }));
  });
}

}  // namespace

void map(const Map& op) {
  View out = op.out, a = op.a.broadcast_to(out), b = op.b.broadcast_to(out);
  lengthen_rows({&out, &a, &b});
  // To transpose, a block takes 16×16 elements, which are whole sectors either way.
  const bool transposes = out.rows > 1 && ((a && a.col_stride > 1) || (b && b.col_stride > 1));
  with_pack_size({out, a.col_stride == 0 ? View{} : a, b.col_stride == 0 ? View{} : b}, [&]<int n>() {
    const PackGrid grid(out, n, transposes ? 16 : PackGrid::threads);
    launch_over<map_kernel<n>>(MapParams{grid, op.op, out, a, b, op.accumulate, op.alpha, op.beta});
  });
}

void dropout(const Dropout& op) {
  const auto least_kept = static_cast<std::uint64_t>(std::ceil(op.rate * 0x1p53));
  with_pack_size({op.out, op.x}, [&]<int n>() {
    launch_over<dropout_kernel<n>>(
        DropoutParams{{op.x, n}, op.out, op.x, op.random, op.first_draw, least_kept, 1 / (1 - op.rate)});
  });
}

void adam(const Adam& op) {
  const View direction = row_of(op.direction, op.size), gradient = row_of(op.gradient, op.size);
  const Average mean(op.mean, op.size, op.beta1, op.step), square(op.square, op.size, op.beta2, op.step);
  with_pack_size({direction, gradient, mean.values, square.values}, [&]<int n>() {
    launch_over<adam_kernel<n>>(AdamParams{{direction, n}, direction, gradient, mean, square, op.epsilon});
  });
}

}  // namespace gyre::kernels::cuda
