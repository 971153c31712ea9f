#pragma once

#include <numbers>

#include "kernels/cpu/vec.hpp"

// Vector functions from minimax polynomials. A result that will be rounded to bf16 takes a shorter one.

namespace gyre::kernels::GYRE_ISA {

constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;
constexpr float infinity = __builtin_inff();

/// c₀ + c₁x + c₂x² + …, by Horner's rule.
template <class... Rest>
Vec polynomial(Vec x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return constant + x * polynomial(x, rest...);
  }
}

/// 2ˣ for x in [−127, 127], and exactly 0 at −127. Relative error 2e-7, or 1e-4 for bf16.
template <DType precision = DType::f32>
Vec exp2_in_range(Vec x) {
  // Adding 1.5·2²³ rounds x to an integer n and leaves it in the low bits, here with the exponent's bias.
  constexpr float shifter = 0x1.8p23F + 127;
  const Vec shifted = x + shifter;
  const Vec f = x - (shifted - shifter);
  const Vec power = Vec(Bits(shifted) << 23);
  if constexpr (precision == DType::bf16) {
    return power * polynomial(f, 1, 0.693282928F, 0.242210967F, 0.0550089314F);
  } else {
    return power * polynomial(f, 1, 0.693146978F, 0.240222421F, 0.0555073374F, 0.00967151277F, 0.00132647273F);
  }
}

/// 2ˣ for x up to 127.
template <DType precision = DType::f32>
Vec exp2(Vec x) {
  return exp2_in_range<precision>(max(splat(-127), x));
}

/// As (e^(x/2))², which overflows and underflows where f32 does.
inline Vec exp(Vec x) {
  const Vec root = exp2(min(splat(127), x * (log2_e / 2)));
  return root * root;
}

/// For a positive, normal x = 2ⁿm with m in [√½, √2): n·ln 2 + 2·artanh((m − 1)/(m + 1)).
inline Vec log_of_normal(Vec x) {
  using Integers = std::int32_t __attribute__((vector_size(sizeof(Vec))));
  const Integers n = (Integers(x) - Integers(splat(std::numbers::sqrt2_v<float> / 2))) >> 23;
  const Vec m = Vec(Bits(x) - (Bits(n) << 23));
  const Vec s = (m - 1) / (m + 1);
  return __builtin_convertvector(n, Vec) * ln_2 + s * polynomial(s * s, 2, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
}

struct Gelu {
  Vec value, slope;
};

/// x·Φ(x) and Φ(x) + x·φ(x), from the tail Φ(−a) = e^(−a²/2)·P(a) at a = |x|, which has vanished by 6.
/// Φ is within 2e-7, or 2e-4 for bf16.
template <DType precision = DType::f32>
[[gnu::always_inline]] inline Gelu gelu(Vec x) {
  constexpr float density_at_0 = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const Vec a = min(splat(6), abs(x));
  const Vec bell = exp2_in_range<precision>(a * a * (-log2_e / 2));
  Vec ratio;
  if constexpr (precision == DType::bf16) {
    ratio = polynomial(a, 0.5F, -0.396509439F, 0.233593151F, -0.0962540582F, 0.02326685F, -0.00236921152F);
  } else {
    ratio = polynomial(a, 0.5F, -0.398935586F, 0.249891594F, -0.132374793F, 0.0608181991F, -0.0238780044F,
                       0.00761173666F, -0.00182766689F, 0.000301101769F, -2.97328788e-05F, 1.30990679e-06F);
  }
  const Vec slope_at_minus_a = bell * (ratio - density_at_0 * a);
  return {max(Vec{}, x) - a * bell * ratio, x > 0 ? 1 - slope_at_minus_a : slope_at_minus_a};
}

/// The same with the tail 1/(1 + e^u), where u = √(8/π)·(a + 0.044715a³).
[[gnu::always_inline]] inline Gelu tanh_gelu(Vec x) {
  constexpr float linear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>,
                  cubic = 0.044715F * linear;
  const Vec a = min(splat(6), abs(x));
  const Vec tail = 1 / (1 + exp2_in_range(a * polynomial(a * a, linear * log2_e, cubic * log2_e)));
  const Vec slope_at_minus_a = tail * (1 - a * (1 - tail) * polynomial(a * a, linear, 3 * cubic));
  return {max(Vec{}, x) - a * tail, x > 0 ? 1 - slope_at_minus_a : slope_at_minus_a};
}

}  // namespace gyre::kernels::GYRE_ISA
