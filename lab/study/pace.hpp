#pragma once

#include <cmath>
#include <map>

namespace gyre::lab {

/// Foretells a step's time from the steps timed so far. A study's models may differ a hundredfold in size, and
/// a small one is slower for each FLOP, so the one nearest in size is taken as the guide.
class Pace {
 public:
  /// The latest timing of a size counts.
  void record(double flops, double seconds) { seconds_[flops] = seconds; }

  /// NaN while nothing has been timed.
  double seconds_for(double flops) const {
    if (seconds_.empty()) return NAN;
    auto guide = seconds_.lower_bound(flops);
    if (guide != seconds_.begin()) {
      const auto smaller = std::prev(guide);
      if (guide == seconds_.end() || flops / smaller->first < guide->first / flops) guide = smaller;
    }
    return guide->second * flops / guide->first;
  }

 private:
  std::map<double, double> seconds_;
};

}  // namespace gyre::lab
