#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/tensor.hpp"

namespace gyre::test {

/// The largest difference between elements, over the largest expected element. Infinite if either holds a NaN.
inline double relative_error(const Tensor& actual, const Tensor& expected) {
  require(actual.shape() == expected.shape(), "shapes differ: {} and {}", actual.shape(), expected.shape());
  const std::vector<float> got = actual.values(), wanted = expected.values();
  double difference = 0, largest = std::numeric_limits<float>::min();
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i] - wanted[i])) return std::numeric_limits<double>::infinity();
    difference = std::max(difference, std::abs(double{got[i]} - wanted[i]));
    largest = std::max<double>(largest, std::abs(wanted[i]));
  }
  return difference / largest;
}

inline bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::ranges::equal(a.bytes(), b.bytes());
}

/// Matches a callable that throws E, with these words in its message.
template <class E = InputError>
auto fails_with(const char* words) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(words));
}

/// Sets the thread count while it lives.
class UseThreads {
 public:
  explicit UseThreads(int threads) { set_thread_count(threads); }
  ~UseThreads() { set_thread_count(previous_); }

 private:
  int previous_ = thread_count();
};

}  // namespace gyre::test
