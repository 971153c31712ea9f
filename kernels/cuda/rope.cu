#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/math.cuh"
#include "kernels/cuda/rows.cuh"

namespace gyre::kernels::cuda {
namespace {

struct RopeParams {
  PackGrid grid;
  View out, x, table;
  float direction;
};

/// A thread takes whole pairs: one quad, or two single elements.
constexpr int elements_for(int n) { return std::max(n, 2); }

template <int n>
__device__ void rope_kernel(const RopeParams& p) {
  constexpr int elements = elements_for(n);
  p.grid.for_each<elements>([&](Index sequence, Index position, Index col) {
    const unsigned col_in_head = static_cast<unsigned>(col) % static_cast<unsigned>(p.table.cols);
    Floats<n> x[elements / n], angles[elements / n];
#pragma unroll
    for (int k = 0; k < elements / n; ++k) {
      x[k] = Row<n>(p.x, position, sequence).read(col + k);
      angles[k] = Row<n>(p.table, position).read(col_in_head + k);
    }
#pragma unroll
    for (int i = 0; i < elements; i += 2) {
      const int k = (i + 1) / n, j = (i + 1) % n;
      turn(x[0][i], x[k][j], angles[0][i], p.direction * angles[k][j]);
    }
#pragma unroll
    for (int k = 0; k < elements / n; ++k) Row<n>(p.out, position, sequence).write(col + k, x[k]);
  });
}

}  // namespace

void rope(const Rope& op) {
  with_pack_size({op.out, op.x, op.table}, [&]<int n>() {
    launch_over<rope_kernel<n>>(
        RopeParams{{op.x, elements_for(n)}, op.out, op.x, op.table, op.inverse ? -1.F : 1});
  });
}

}  // namespace gyre::kernels::cuda
