#include "lab/bench/blas.hpp"

#include <cblas.h>

#include "core/parallel.hpp"

namespace gyre::lab {
namespace {

using kernels::View;

void copy(const View& target, const View& source) {
  kernels::on(Device::cpu).map({.op = kernels::MapOp::scale, .out = target, .a = source});
}

/// Gives OpenBLAS threads while it lives. The rest of Gyre counts on it having one.
struct BlasThreads {
  explicit BlasThreads(int threads) { openblas_set_num_threads(threads); }
  ~BlasThreads() { openblas_set_num_threads(1); }
};

void multiply(const kernels::Gemm& op) {
  if (op.c.col_stride != 1) {
    return multiply({.c = op.c.transposed(),
                     .a = op.b.transposed(),
                     .b = op.a.transposed(),
                     .alpha = op.alpha,
                     .addend = op.addend.transposed(),
                     .beta = op.beta});
  }
  if (op.addend) copy(op.c, op.addend);
  const auto order = [](const View& view) { return view.col_stride == 1 ? CblasNoTrans : CblasTrans; };
  const auto stride = [](const View& view) { return std::max(view.row_stride, view.col_stride); };
  for (Index i = 0; i < op.c.count; ++i) {
    cblas_sgemm(CblasRowMajor, order(op.a), order(op.b), op.c.rows, op.c.cols, op.a.cols, op.alpha,
                op.a.at<float>(i, 0), stride(op.a), op.b.at<float>(i, 0), stride(op.b), op.addend ? op.beta : 0,
                op.c.at<float>(i, 0), op.c.row_stride);
  }
}

/// The usual form: three dense products a step.
void orthogonalize(const kernels::NewtonSchulz& op, const View& out, const View& in) {
  const Index size = in.wide().rows;
  const Tensor matrices = Tensor::empty({2, in.rows, in.cols}), squares = Tensor::empty({2, size, size});
  View x = kernels::as_matrices(matrices[0]), next = kernels::as_matrices(matrices[1]);
  const View gram = kernels::as_matrices(squares[0]), polynomial = kernels::as_matrices(squares[1]);
  copy(x, in);
  if (op.normalize)
    cblas_sscal(x.size(), 1 / cblas_snrm2(x.size(), x.at<float>(0, 0), 1), x.at<float>(0, 0), 1);
  for (const kernels::Quintic& step : op.steps) {
    const float a = step.a, b = step.b, c = step.c;
    multiply({.c = gram, .a = x.wide(), .b = x.wide().transposed()});
    multiply({.c = polynomial, .a = gram, .b = gram, .alpha = c, .addend = gram, .beta = b});
    multiply({.c = next.wide(), .a = polynomial, .b = x.wide(), .addend = x.wide(), .beta = a});
    std::swap(x, next);
  }
  copy(out, x);
}

void gemm(const kernels::Gemm& op) {
  const BlasThreads threads(thread_count());
  multiply(op);
}

void newton_schulz(const kernels::NewtonSchulz& op) {
  const bool side_by_side = op.x.count >= thread_count();
  const BlasThreads threads(side_by_side ? 1 : thread_count());
  const auto run = [&](Index i) { orthogonalize(op, op.out.matrix(i), op.x.matrix(i)); };
  parallel_for(op.x.count, run, side_by_side);
}

}  // namespace

const kernels::Backend& openblas_backend() {
  static const kernels::Backend backend{
      .name = "OpenBLAS", .device = Device::cpu, .gemm = gemm, .newton_schulz = newton_schulz};
  return backend;
}

std::string describe_openblas() {
  const std::string configuration = openblas_get_config();
  return configuration.substr(0, configuration.find(' ', sizeof "OpenBLAS")) + ", " + openblas_get_corename();
}

}  // namespace gyre::lab
