#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cuda/ptx.cuh"

namespace gyre::kernels::cuda {

constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Turns the pair (x, y) by an angle.
__device__ __forceinline__ void turn(float& x, float& y, float cosine, float sine) {
  const float first = x;
  x = first * cosine - y * sine;
  y = first * sine + y * cosine;
}

struct Gelu {
  float value, slope;
};

/// x·Φ(x) and Φ(x) + x·φ(x), which share one exponential. Φ(−|x|) = φ(x)·P(t) within 8e-8, where
/// t = 1/(1 + 0.2316419|x|): Abramowitz and Stegun, 26.2.17.
__device__ __forceinline__ Gelu gelu(float x) {
  constexpr float density_at_0 = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const float density = density_at_0 * fast_exp2(x * x * (-log2_e / 2));
  const float t = fast_reciprocal(1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t *
      (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float cumulative = x > 0 ? 1 - tail : tail;
  return {x * cumulative, cumulative + x * density};
}

/// The same with 1/(1 + e^u) for Φ(−a), where u = √(8/π)·(a + 0.044715a³). That has vanished by a = 8.
__device__ __forceinline__ Gelu tanh_gelu(float x) {
  constexpr float linear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>,
                  cubic = 0.044715F * linear;
  const float a = fminf(fabsf(x), 8);
  const float tail = fast_reciprocal(1 + fast_exp2(a * (linear + cubic * a * a) * log2_e));
  const float slope_at_minus_a = tail * (1 - a * (1 - tail) * (linear + 3 * cubic * a * a));
  return {(x < 0 ? 0 : x) - a * tail, x > 0 ? 1 - slope_at_minus_a : slope_at_minus_a};
}

}  // namespace gyre::kernels::cuda
