#pragma once

#include <cmath>
#include <map>

namespace gyre::lab {

/// Foretells a step's time from the steps timed so far. A study's models may differ a hundredfold in size, and
/// a small one is slower for each FLOP, so the one nearest in size is taken as the guide.
class Pace {
 public:
  /// Adds some steps of that size to its mean.
  void record(double flops, double steps, double seconds) {
    if (steps == 0 && !timings_.contains(flops)) return;
    timings_[flops].steps += steps;
    timings_[flops].seconds += seconds;
  }

  /// NaN while nothing has been timed.
  double seconds_for(double flops) const {
    if (timings_.empty()) return NAN;
    auto guide = timings_.lower_bound(flops);
    if (guide != timings_.begin()) {
      const auto smaller = std::prev(guide);
      if (guide == timings_.end() || flops / smaller->first < guide->first / flops) guide = smaller;
    }
    return guide->second.seconds / guide->second.steps * flops / guide->first;
  }

 private:
  struct Timing {
    double steps = 0, seconds = 0;
  };

  std::map<double, Timing> timings_;
};

}  // namespace gyre::lab
