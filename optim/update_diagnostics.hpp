#pragma once

#include <optional>

#include "optim/optimizer.hpp"

namespace gyre::optim {

/// What one step did to the hidden matrices: means over them, each under its parameter's view.
struct UpdateSummary {
  /// Of the change in the weights, over the step's rate.
  double rms = 0;
  /// The standard deviation of the change's row norms, over their mean.
  double row_spread = 0;
  /// Between the matrix before and after, in radians.
  double angle = 0;
};

/// Copies of the hidden weights, to measure the next step from.
class WeightsBefore {
 public:
  explicit WeightsBefore(const std::vector<Parameter>& parameters);

  /// At a rate of 0, the RMS is 0.
  UpdateSummary summarize_change(double rate) const;

 private:
  struct Pair {
    Tensor before, live;
  };

  std::vector<Pair> pairs_;
};

/// The share of the entries that the last step's masks let decay; nothing if no decay is masked.
std::optional<double> decayed_share(const Optimizer& optimizer, const std::vector<Parameter>& parameters);

}  // namespace gyre::optim
