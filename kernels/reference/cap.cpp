#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {
namespace {

double frobenius_norm(const Matrix& x) {
  double squares = 0;
  for (const std::vector<double>& row : x)
    squares += std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  return std::sqrt(squares);
}

/// One matrix, laid wide.
void cap_matrix(const View& weight, double cap) {
  Matrix w(weight.rows);
  for_each_element(weight, [&](Index, Index i, Index j) { w[i].push_back(get(weight, 0, i, j)); });
  if (weight.rows == 1) {
    const double factor = std::min(1.0, cap / frobenius_norm(w));
    return for_each_element(weight, [&](Index, Index, Index j) { put(weight, 0, 0, j, factor * w[0][j]); });
  }

  const double target = cap * (1 - std::min(6.0 * (weight.size() + 16) / (1 << 24), 1.0 / 32));
  std::map<int, Matrix> powers{{1, gram_of(w, 1 / (target * target))}};
  double k = INFINITY;
  for (int p = 1; p <= 64 && frobenius_norm(powers[p]) < 0x1p60; p *= 2) {
    k = std::pow(frobenius_norm(powers[p]), 0.5 / p);
    powers[2 * p] = gram_of(powers[p]);
  }
  if (k <= 1) return;

  const double epsilon = std::min(1 - 1 / k, 1.0 / 3);
  int p = 64;
  while (p > 1 && epsilon * (2 * p + 1) > 1) p /= 2;
  for_each_element(weight, [&](Index, Index i, Index j) {
    double pulled = 0;
    for (Index l = 0; l < weight.rows; ++l) pulled += powers[p][i][l] * w[l][j];
    put(weight, 0, i, j, (w[i][j] - epsilon * pulled / std::pow(k, 2 * p)) / (k * (1 - epsilon)));
  });
}

}  // namespace

void cap(std::span<const Cap> caps) {
  for (const Cap& op : caps) {
    for (Index m = 0; m < op.matrices.count; ++m) cap_matrix(op.matrices.matrix(m).wide(), op.cap);
  }
}

}  // namespace gyre::kernels::reference
