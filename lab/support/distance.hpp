#pragma once

#include <cmath>
#include <vector>

namespace gyre::lab {

/// ‖actual − expected‖/‖expected‖, on the host, so that no kernel judges itself. Infinite after a NaN.
inline double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0, size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::isnan(difference) ? INFINITY : std::sqrt(difference / size);
}

}  // namespace gyre::lab
