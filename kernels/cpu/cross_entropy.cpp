#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/math.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

template <class T>
void score_row(const CrossEntropy& op, Index row, const T* logits) {
  const Index classes = op.logits.cols, target = op.targets[row];
  const auto read = [&](Index i, auto extent) {
    return fill_rest(load(logits + i, extent), extent, -infinity);
  };
  Vec peaks = splat(-infinity), sums{};
  for_each_vector(classes, [&](Index i, auto extent) { peaks = max(peaks, read(i, extent)); });
  const float peak = fold_lanes(peaks, max);
  const auto odds = [&](Index i, auto extent) { return exp2((read(i, extent) - peak) * log2_e); };
  for_each_vector(classes, [&](Index i, auto extent) { sums += odds(i, extent); });

  const float sum = sum_lanes(sums);
  const float weight = op.scale * (op.weights != nullptr ? op.weights[row] : 1);
  const float loss = peak - static_cast<float>(logits[target]) + logf(sum);
  op.losses[row] = weight * loss;
  if (!op.dlogits) return;
  with_elements(op.dlogits, row, 0, [&]<class Gradient>(Gradient* dlogits) {
    for_each_vector(
        classes, [&](Index i, auto extent) { store(dlogits + i, odds(i, extent) * (weight / sum), extent); });
    dlogits[target] = Gradient(weight * (expf(-loss) - 1));
  });
}

}  // namespace

void cross_entropy(const CrossEntropy& op) {
  parallel_ranges(op.logits.rows, row_grain(4 * op.logits.cols), [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      with_elements(op.logits, row, 0, [&](const auto* logits) { score_row(op, row, logits); });
    }
  });
}

}  // namespace gyre::kernels::GYRE_ISA
