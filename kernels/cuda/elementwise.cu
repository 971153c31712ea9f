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

__device__ __forceinline__ float sign(float x) { return x > 0 ? 1.F : x < 0 ? -1.F : 0.F; }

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
    case MapOp::sign: return each<n>([&](int i) { return sign(a[i]); });
    case MapOp::agree: return each<n>([&](int i) { return sign(a[i]) * sign(b[i]) < 0 ? 0.F : 1.F; });
    case MapOp::quotient: return each<n>([&](int i) { return b[i] == 0 ? 0 : alpha * a[i] / b[i]; });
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

struct UniformParams {
  PackGrid grid;
  Uniform op;
};

__device__ void uniform_kernel(const UniformParams& p) {
  p.grid.for_each<1>(
      [&](Index, Index, Index i) { p.op.out[i] = static_cast<int>(p.op.random.bits(i) >> 40) * 0x1p-24F; });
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

void uniform(const Uniform& op) {
  launch_over<uniform_kernel>(UniformParams{{row_of(op.out, op.size), 1}, op});
}

}  // namespace gyre::kernels::cuda
