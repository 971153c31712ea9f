#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/random.hpp"

namespace gyre::test {

/// The choices that make one case of a property test. They follow from its number, the test's name, and a seed
/// that is 0 unless `--gtest_random_seed` gives one. `--gtest_shuffle --gtest_repeat=N` then goes through N
/// seeds.
class Draws {
 public:
  explicit Draws(Index number)
      : number_(number),
        random_(
            Random(seed()).fork(testing::UnitTest::GetInstance()->current_test_info()->name()).fork(number)) {}

  std::string origin() const { return fmt::format("--gtest_random_seed={}, case {}", seed(), number_); }

  Random stream() { return random_.fork(next_++); }
  Index below(Index limit) { return stream().below(limit, 0); }
  Index between(Index least, Index most) { return least + below(most - least + 1); }
  bool one_in(Index chances) { return below(chances) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[below(std::ssize(choices))];
  }

  /// Each order of magnitude is as likely as another.
  double magnitude(double least, double most) { return least * std::pow(most / least, stream().uniform(0)); }
  /// From 1. A third lie at or beside a multiple of 8, where vectors and tiles end.
  Index size(Index most) {
    const auto any = static_cast<Index>(one_in(2) ? magnitude(1, most + 1) : between(1, most));
    return std::clamp<Index>(one_in(3) ? round_up(any, 8) + between(-1, 1) : any, 1, most);
  }
  /// Multiplying by one rounds nothing.
  float power_of_two(int least, int most) { return std::ldexp(1.F, static_cast<int>(between(least, most))); }

 private:
  static int seed() {
    return testing::GTEST_FLAG(random_seed) == 0 ? 0 : testing::UnitTest::GetInstance()->random_seed();
  }

  Index number_, next_ = 0;
  Random random_;
};

}  // namespace gyre::test
