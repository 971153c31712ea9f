#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {

void gram_schmidt(const GramSchmidt& op) {
  const View& x = op.rows;
  for (Index m = 0; m < x.count; ++m) {
    std::vector<std::vector<double>> rows(x.rows, std::vector<double>(x.cols));
    for (Index i = 0; i < x.rows; ++i) {
      std::vector<double>& row = rows[i];
      for (Index j = 0; j < x.cols; ++j) row[j] = get(x, m, i, j);
      for (Index earlier = 0; earlier < i; ++earlier) {
        const double overlap = std::inner_product(row.begin(), row.end(), rows[earlier].begin(), 0.0);
        for (Index j = 0; j < x.cols; ++j) row[j] -= overlap * rows[earlier][j];
      }
      const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
      for (Index j = 0; j < x.cols; ++j) {
        row[j] = length < op.least_length ? 0 : row[j] / length;
        put(x, m, i, j, row[j]);
      }
    }
  }
}

void top_choices(const TopChoices& op) {
  for (Index m = 0; m < op.out.count; ++m) {
    std::vector<Index> order(op.out.cols);
    std::iota(order.begin(), order.end(), 0);
    const float* scores = op.scores + m * op.out.cols;
    std::ranges::stable_sort(order, [&](Index a, Index b) { return scores[a] > scores[b]; });
    for (Index i = 0; i < op.out.rows; ++i) {
      for (Index j = 0; j < op.out.cols; ++j) put(op.out, m, i, j, j == order[i] ? 1 : 0);
    }
  }
}

}  // namespace gyre::kernels::reference
