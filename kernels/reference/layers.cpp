#include <algorithm>
#include <vector>

#include "kernels/reference/reference.hpp"

namespace gyre::kernels::reference {

void layer_norm(const LayerNorm& op) {
  const Index width = op.x.cols;
  for (Index row = 0; row < op.x.count * op.x.rows; ++row) {
    const Index m = row / op.x.rows, i = row % op.x.rows;
    double mean = 0, variance = 0;
    for (Index j = 0; op.centred && j < width; ++j) mean += get(op.x, m, i, j) / width;
    for (Index j = 0; j < width; ++j) variance += std::pow(get(op.x, m, i, j) - mean, 2) / width;
    const double scale = 1 / std::sqrt(variance + op.epsilon);
    for (Index j = 0; j < width; ++j) {
      const double shift = op.shift != nullptr ? op.shift[j] : 0;
      put(op.y, m, i, j, op.gain[j] * (get(op.x, m, i, j) - mean) * scale + shift);
    }
    op.moments[2 * row] = static_cast<float>(mean);
    op.moments[2 * row + 1] = static_cast<float>(scale);
  }
}

void layer_norm_backward(const LayerNormBackward& op) {
  const Index width = op.x.cols;
  std::vector<double> affine(2 * width);
  for (Index row = 0; row < op.x.count * op.x.rows; ++row) {
    const Index m = row / op.x.rows, i = row % op.x.rows;
    const double scale = op.moments[2 * row + 1];
    const auto normalised = [&](Index j) { return (get(op.x, m, i, j) - op.moments[2 * row]) * scale; };
    const auto g = [&](Index j) { return op.gain[j] * get(op.dy, m, i, j); };
    double mean_g = 0, mean_g_normalised = 0;
    for (Index j = 0; j < width; ++j) {
      if (op.centred) mean_g += g(j) / width;
      mean_g_normalised += g(j) * normalised(j) / width;
      affine[j] += get(op.dy, m, i, j) * normalised(j);
      affine[width + j] += get(op.dy, m, i, j);
    }
    for (Index j = 0; j < width; ++j) {
      put(op.dx, m, i, j, (g(j) - mean_g - normalised(j) * mean_g_normalised) * scale, op.accumulate);
    }
  }
  std::ranges::copy(affine, op.affine_gradients);
}

void embedding(const Embedding& op) {
  for_each_element(op.out,
                   [&](Index, Index i, Index j) { put(op.out, 0, i, j, get(op.table, 0, op.ids[i], j)); });
}

void embedding_backward(const EmbeddingBackward& op) {
  for_each_element(
      op.dout, [&](Index, Index i, Index j) { put(op.dtable, 0, op.ids[i], j, get(op.dout, 0, i, j), true); });
}

void cross_entropy(const CrossEntropy& op) {
  for (Index i = 0; i < op.logits.rows; ++i) {
    const auto logit = [&](Index j) { return get(op.logits, 0, i, j); };
    double peak = logit(0), sum = 0;
    for (Index j = 0; j < op.logits.cols; ++j) peak = std::max(peak, logit(j));
    for (Index j = 0; j < op.logits.cols; ++j) sum += std::exp(logit(j) - peak);
    const double weight = op.scale * (op.weights != nullptr ? op.weights[i] : 1.0);
    op.losses[i] = static_cast<float>(weight * (peak + std::log(sum) - logit(op.targets[i])));
    for (Index j = 0; op.dlogits && j < op.logits.cols; ++j) {
      put(op.dlogits, 0, i, j, weight * (std::exp(logit(j) - peak) / sum - (j == op.targets[i] ? 1 : 0)));
    }
  }
}

}  // namespace gyre::kernels::reference
