#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"
#include "kernels/newton_schulz_plan.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

/// target = x/‖x‖. The factor may be past f32's range, but its square root is not.
void normalize(const View& target, const View& x) {
  const float* source = x.at<float>(0, 0);
  // Chunks are fixed, so that threads cannot change the order of the sum.
  constexpr Index chunk = 2 * streaming_grain;
  const Index chunks = ceil_div(x.size(), chunk);
  const Block parts(chunks * sizeof(double));
  parallel_for(chunks, [&](Index i) {
    parts.data<double>()[i] = sum_of_squares(source + i * chunk, std::min(chunk, x.size() - i * chunk));
  });
  double squares = 0;
  for (Index i = 0; i < chunks; ++i) squares += parts.data<double>()[i];
  const float root = squares == 0 ? 0 : static_cast<float>(1 / std::sqrt(std::sqrt(squares)));
  with_elements(target, [&](auto* data) {
    parallel_ranges(x.size(), streaming_grain, [&](Index first, Index last) {
      for_each_vector(last - first, [&](Index i, auto extent) {
        store(data + first + i, load(source + first + i, extent) * root * root, extent);
      });
    });
  });
}

/// A matrix of scratch.
struct Buffer {
  Block block;
  View view;

  Buffer(DType dtype, Index rows, Index cols)
      : block(rows * cols * size_of(dtype)), view(View::dense(block.data(), dtype, 1, rows, cols)) {}
};

void orthogonalize(const NewtonSchulz& op, const View& out, const View& in) {
  const Buffer x(op.precision, in.rows, in.cols), next_x(op.precision, in.rows, in.cols);
  const Buffer squares(op.precision, 4 * in.wide().rows, in.wide().rows);
  if (op.normalize) {
    normalize(x.view, in);
  } else {
    map({.op = MapOp::scale, .out = x.view, .a = in});
  }
  run_newton_schulz_plan(op.steps, {out.wide(), x.view.wide(), next_x.view.wide(), squares.view}, gemm);
}

}  // namespace

void newton_schulz(const NewtonSchulz& op) {
  if (op.x.size() == 0) return;
  const auto run = [&](Index i) { orthogonalize(op, op.out.matrix(i), op.x.matrix(i)); };
  // A thread takes whole matrices. Those left over for the last round share the threads, if they are large.
  const Index shared = op.x.rows * op.x.cols >= streaming_grain ? op.x.count % available_threads() : 0;
  parallel_for(op.x.count - shared, run);
  for (Index i = op.x.count - shared; i < op.x.count; ++i) run(i);
}

}  // namespace gyre::kernels::GYRE_ISA
