#include <cblas.h>

#include "core/parallel.hpp"
#include "lab/bench/yardstick.hpp"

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

void multiply(const kernels::Gemm& product) {
  const kernels::Gemm op = by_columns(product);
  if (op.addend) copy(product.c, product.addend);
  const Columns a(op.a), b(op.b), c(op.c);
  const auto order = [](const Columns& matrix) { return matrix.is_transposed ? CblasTrans : CblasNoTrans; };
  for (Index i = 0; i < op.c.count; ++i) {
    cblas_sgemm(CblasColMajor, order(a), order(b), op.c.rows, op.c.cols, op.a.cols, op.alpha,
                op.a.at<float>(i, 0), a.leading, op.b.at<float>(i, 0), b.leading, op.addend ? op.beta : 0,
                op.c.at<float>(i, 0), c.leading);
  }
}

void orthogonalize(const kernels::NewtonSchulz& op) {
  const auto start = [&](const View& x) {
    copy(x, op.x);
    float* const elements = x.at<float>(0, 0);
    if (op.normalize) cblas_sscal(x.size(), 1 / cblas_snrm2(x.size(), elements, 1), elements, 1);
  };
  iterate_densely(op, Device::cpu, DType::f32, start, multiply);
}

void gemm(const kernels::Gemm& op) {
  const BlasThreads threads(thread_count());
  multiply(op);
}

void newton_schulz(const kernels::NewtonSchulz& op) {
  const bool side_by_side = op.x.count >= thread_count();
  const BlasThreads threads(side_by_side ? 1 : thread_count());
  const auto run = [&](Index i) {
    orthogonalize({op.out.matrix(i), op.x.matrix(i), op.steps, op.precision, op.normalize});
  };
  parallel_for(op.x.count, run, side_by_side);
}

}  // namespace

Yardstick openblas() {
  static constexpr kernels::Backend backend{
      .name = "OpenBLAS", .device = Device::cpu, .gemm = gemm, .newton_schulz = newton_schulz};
  const std::string configuration = openblas_get_config();
  return {&backend,
          configuration.substr(0, configuration.find(' ', sizeof "OpenBLAS")) + ", " + openblas_get_corename()};
}

}  // namespace gyre::lab
