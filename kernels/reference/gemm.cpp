#include <algorithm>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {
namespace {

Matrix zeros(Index rows, Index cols) { return {static_cast<std::size_t>(rows), std::vector<double>(cols)}; }

/// Rounds each group to whole 127ths of its largest magnitude.
void round_to_int8(std::vector<double>& line) {
  for (Index first = 0; first < std::ssize(line); first += int8_group) {
    const auto group = std::span(line).subspan(first, std::min(int8_group, std::ssize(line) - first));
    double peak = 0;
    for (const double x : group) peak = std::max(peak, std::abs(x));
    for (double& x : group) x = x == 0 ? 0 : std::nearbyint(x * 127 / peak) * peak / 127;
  }
}

/// The rows of a view's m-th or only matrix, as a product in this precision reads them.
Matrix rounded_rows(const View& view, Index m, DType precision) {
  const View matrix = view.matrix(view.count == 1 ? 0 : m);
  Matrix rows = zeros(view.rows, view.cols);
  for_each_element(matrix, [&](Index, Index i, Index k) {
    const auto x = static_cast<float>(get(matrix, 0, i, k));
    rows[i][k] = precision == DType::bf16 ? static_cast<float>(BFloat16(x)) : x;
  });
  if (precision == DType::i8) std::ranges::for_each(rows, round_to_int8);
  return rows;
}

/// scale·x + weight·left·x.
Matrix scaled_plus_product(double scale, const Matrix& x, double weight, const Matrix& left) {
  Matrix result = x;
  for (std::size_t i = 0; i < x.size(); ++i) {
    for (double& element : result[i]) element *= scale;
    for (std::size_t k = 0; k < x.size(); ++k) {
      for (std::size_t j = 0; j < x[k].size(); ++j) result[i][j] += weight * left[i][k] * x[k][j];
    }
  }
  return result;
}

}  // namespace

void gemm(const Gemm& op) {
  Matrix rows, columns;
  for_each_element(op.c, [&](Index m, Index i, Index j) {
    if (i == 0 && j == 0) {
      rows = rounded_rows(op.a, m, op.precision);
      columns = rounded_rows(op.b.transposed(), m, op.precision);
    }
    double sum = 0;
    for (Index k = 0; k < op.a.cols; ++k) sum += rows[i][k] * columns[j][k];
    double value = op.alpha * sum + op.beta * get(op.addend, m, i, j) + get(op.bias, 0, 0, j);
    if (i == j) value += op.diagonal;
    const bool is_exact = op.gelu_form == GeluForm::exact;
    if (op.gelu && op.slope) put(op.slope, m, i, j, is_exact ? gelu_slope(value) : tanh_gelu_slope(value));
    if (op.gelu) value = is_exact ? gelu(value) : tanh_gelu(value);
    if (op.gate) value *= get(op.gate, m, i, j);
    put(op.c, m, i, j, value);
  });
}

void newton_schulz(const NewtonSchulz& op) {
  for (Index m = 0; m < op.x.count; ++m) {
    const View in = op.x.matrix(m).wide();
    const View out = op.out.matrix(m).wide();
    double squares = 0;
    for_each_element(in, [&](Index, Index i, Index j) { squares += std::pow(get(in, 0, i, j), 2); });
    const double divisor = op.normalize && squares > 0 ? std::sqrt(squares) : 1;

    Matrix x = zeros(in.rows, in.cols);
    for_each_element(in, [&](Index, Index i, Index j) { x[i][j] = get(in, 0, i, j) / divisor; });
    for (const Quintic& given : op.steps) {
      const Quintic step = given.in(op.precision);
      const Matrix a = gram_of(x);
      x = scaled_plus_product(step.a, x, 1, scaled_plus_product(step.b, a, step.c, a));
    }
    for_each_element(out, [&](Index, Index i, Index j) { put(out, 0, i, j, x[i][j]); });
  }
}

}  // namespace gyre::kernels::reference
