#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {
namespace {

double mapped(const Map& op, double a, double b) {
  switch (op.op) {
    case MapOp::fill: return op.alpha;
    case MapOp::scale: return op.alpha * a;
    case MapOp::combine: return op.alpha * a + op.beta * b;
    case MapOp::multiply: return op.alpha * a * b;
    case MapOp::divide: return op.alpha * a / b;
    case MapOp::clamp: return std::clamp<double>(a, op.alpha, op.beta);
    case MapOp::exp: return std::exp(a);
    case MapOp::log: return std::log(a);
    case MapOp::sqrt: return std::sqrt(a);
    case MapOp::tanh: return std::tanh(a);
    case MapOp::sign: return a > 0 ? 1 : a < 0 ? -1 : 0;
    case MapOp::agree: return a * b < 0 ? 0 : 1;
    case MapOp::quotient: return b == 0 ? 0 : op.alpha * a / b;
    case MapOp::gelu: return gelu(a);
    case MapOp::gelu_backward: return b * gelu_slope(a);
    case MapOp::tanh_backward: return b * (1 - a * a);
    case MapOp::relu_backward: return a > 0 ? b : 0;
  }
  return 0;
}

double folded(ReduceOp op, double total, double a, double b) {
  switch (op) {
    case ReduceOp::sum: return total + a;
    case ReduceOp::dot: return total + a * b;
    case ReduceOp::norm: return total + a * a;
    case ReduceOp::max: return a > total || std::isnan(a) ? a : total;
  }
  return 0;
}

}  // namespace

void map(const Map& op) {
  const View a = op.a.broadcast_to(op.out);
  const View b = op.b.broadcast_to(op.out);
  for_each_element(op.out, [&](Index m, Index i, Index j) {
    put(op.out, m, i, j, mapped(op, get(a, m, i, j), get(b, m, i, j)), op.accumulate);
  });
}

void reduce(const Reduce& op) {
  const View& out = op.out;
  const View b = op.b.broadcast_to(op.a);
  std::vector<double> totals(out.size(), op.op == ReduceOp::max ? -std::numeric_limits<double>::infinity() : 0);
  // An index modulo 1 is 0, so a reduced axis always lands on the same total.
  const auto total = [&](Index m, Index i, Index j) -> double& {
    return totals[(m % out.count * out.rows + i % out.rows) * out.cols + j % out.cols];
  };
  for_each_element(op.a, [&](Index m, Index i, Index j) {
    total(m, i, j) = folded(op.op, total(m, i, j), get(op.a, m, i, j), get(b, m, i, j));
  });
  for_each_element(out, [&](Index m, Index i, Index j) {
    const double value = op.op == ReduceOp::norm ? std::sqrt(total(m, i, j)) : total(m, i, j);
    put(out, m, i, j, op.alpha * value, op.accumulate);
  });
}

void dropout(const Dropout& op) {
  for (Index i = 0; i < op.x.cols; ++i) {
    const bool dropped = op.random.uniform(op.first_draw + i) < op.rate;
    put(op.out, 0, 0, i, dropped ? 0 : get(op.x, 0, 0, i) / (1 - double{op.rate}));
  }
}

void uniform(const Uniform& op) {
  for (Index i = 0; i < op.size; ++i) op.out[i] = std::floor(op.random.uniform(i) * 0x1p24) * 0x1p-24;
}

void adam(const Adam& op) {
  for (Index i = 0; i < op.size; ++i) {
    const double gradient = op.gradient[i];
    const double mean = op.beta1 * op.mean[i] + (1 - op.beta1) * gradient;
    const double square = op.beta2 * op.square[i] + (1 - op.beta2) * gradient * gradient;
    const double corrected_mean = mean / (1 - std::pow(op.beta1, op.step));
    const double corrected_square = square / (1 - std::pow(op.beta2, op.step));
    op.mean[i] = static_cast<float>(mean);
    op.square[i] = static_cast<float>(square);
    op.direction[i] = static_cast<float>(corrected_mean / (std::sqrt(corrected_square) + op.epsilon));
  }
}

}  // namespace gyre::kernels::reference
