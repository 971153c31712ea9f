#pragma once

#include <cstdint>
#include <string_view>

#include "core/tensor.hpp"

namespace gyre {

/// Counter-based random numbers: draw i of a stream is a pure function of the stream's key and i (SplitMix64).
/// There is no state to save, and no draw depends on which thread makes it or on what was drawn before.
class Random {
 public:
  constexpr explicit Random(std::uint64_t seed = 0) : key_(mix(seed + golden_gamma)) {}

  /// Independent streams for a named purpose and for a numbered one: `Random(7).fork("batches").fork(step)`.
  Random fork(std::string_view purpose) const;
  constexpr Random fork(Index number) const { return Random(~bits(number)); }

  constexpr std::uint64_t bits(Index draw) const {
    return mix(key_ + static_cast<std::uint64_t>(draw) * golden_gamma);
  }
  /// In [0, 1).
  constexpr double uniform(Index draw) const { return static_cast<double>(bits(draw) >> 11) * 0x1p-53; }
  /// In [0, limit).
  constexpr Index below(Index limit, Index draw) const {
    return static_cast<Index>(bits(draw) % static_cast<std::uint64_t>(limit));
  }
  /// A tensor of N(0, deviation²).
  Tensor normal(const Shape& shape, float deviation = 1, DType dtype = DType::f32) const;

 private:
  static constexpr std::uint64_t golden_gamma = 0x9E3779B97F4A7C15;

  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  std::uint64_t key_;
};

}  // namespace gyre
