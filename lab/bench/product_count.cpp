#include "lab/bench/product_count.hpp"

#include <mutex>
#include <utility>

#include "kernels/backend.hpp"
#include "kernels/newton_schulz_plan.hpp"

namespace gyre::lab {
namespace {

/// A backend's kernels are plain functions, so what they share is global.
struct {
  const kernels::Backend* inner;
  std::mutex mutex;
  std::map<DType, double> flops;
} tally;

void add(DType precision, double flops) {
  const std::scoped_lock lock(tally.mutex);
  tally.flops[precision] += flops;
}

void counted_gemm(const kernels::Gemm& op) {
  add(op.precision, (op.symmetric ? 1.0 : 2.0) * op.c.size() * op.a.cols);
  tally.inner->gemm(op);
}

void counted_attention(const kernels::Attention& op) {
  add(op.in.q.dtype, 2.0 * op.in.q.size() * op.in.k.rows);
  tally.inner->attention(op);
}

void counted_attention_backward(const kernels::AttentionBackward& op) {
  add(op.in.q.dtype, 4.0 * op.in.q.size() * op.in.k.rows);
  tally.inner->attention_backward(op);
}

void counted_newton_schulz(const kernels::NewtonSchulz& op) {
  kernels::View x = op.x.wide();
  x.dtype = op.precision;
  const auto length = [&](kernels::Planned matrix) { return is_square(matrix) ? x.rows : x.cols; };
  kernels::plan_newton_schulz(op.steps, x, [&](const kernels::PlannedProduct& product) {
    if (product.a == kernels::Planned::none) return;
    add(op.precision,
        (is_square(product.c) ? 1.0 : 2.0) * x.count * x.rows * length(product.c) * length(product.a));
  });
  tally.inner->newton_schulz(op);
}

}  // namespace

std::map<DType, double> count_products(FunctionRef<void()> work) {
  tally.inner = &kernels::on(Device::cpu);
  tally.flops.clear();
  kernels::Backend counting = *tally.inner;
  counting.gemm = counted_gemm;
  counting.attention = counted_attention;
  counting.attention_backward = counted_attention_backward;
  counting.newton_schulz = counted_newton_schulz;
  const kernels::UseBackend in_use(counting);
  work();
  return tally.flops;
}

}  // namespace gyre::lab
