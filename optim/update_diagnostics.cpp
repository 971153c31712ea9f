#include "optim/update_diagnostics.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::optim {
namespace {

UpdateSummary measure(const Tensor& before, const Tensor& after) {
  const Index rows = before.size(0), cols = before.size(1);
  double weight_squares = 0, overlap = 0, row_norms = 0, change_squares = 0;
  for (Index i = 0; i < rows; ++i) {
    const float *old = before.data() + i * cols, *now = after.data() + i * cols;
    double row_squares = 0;
    for (Index j = 0; j < cols; ++j) {
      const double weight = old[j], change = now[j] - weight;
      weight_squares += weight * weight;
      overlap += weight * change;
      row_squares += change * change;
    }
    row_norms += std::sqrt(row_squares);
    change_squares += row_squares;
  }
  if (change_squares == 0) return {};
  // The new matrix's parts across and along the old one, both times the old one's norm.
  const double across = std::sqrt(std::max(weight_squares * change_squares - overlap * overlap, 0.0));
  return {.rms = std::sqrt(change_squares / before.size()),
          .row_spread = std::sqrt(std::max(rows * change_squares / (row_norms * row_norms) - 1, 0.0)),
          .angle = std::atan2(across, weight_squares + overlap)};
}

}  // namespace

WeightsBefore::WeightsBefore(const std::vector<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) {
    if (!is_hidden_matrix(parameter.role)) continue;
    const Tensor live = parameter.value.reshape(parameter.view.shape()), before = Tensor::empty(live.shape());
    before.copy_from(live);
    pairs_.push_back({before, live});
  }
}

UpdateSummary WeightsBefore::summarize_change(double rate) const {
  UpdateSummary sum;
  double matrices = 0;
  for (const Pair& pair : pairs_) {
    const Tensor after = pair.live.to(Device::cpu);
    for (Index i = 0; i < after.size(0); ++i, ++matrices) {
      const UpdateSummary one = measure(pair.before[i], after[i]);
      sum = {sum.rms + one.rms, sum.row_spread + one.row_spread, sum.angle + one.angle};
    }
  }
  if (matrices == 0) return {};
  return {rate > 0 ? sum.rms / matrices / rate : 0, sum.row_spread / matrices, sum.angle / matrices};
}

std::optional<double> decayed_share(const Optimizer& optimizer, const std::vector<Parameter>& parameters) {
  const std::map<std::string, Tensor> state = optimizer.state();
  double decayed = 0, entries = 0;
  for (const Parameter& parameter : parameters) {
    const auto share = state.find(parameter.name + ".decay.share");
    if (share == state.end()) continue;
    decayed += double{share->second.item()} * parameter.value.size();
    entries += parameter.value.size();
  }
  return entries > 0 ? std::optional(decayed / entries) : std::nullopt;
}

}  // namespace gyre::optim
