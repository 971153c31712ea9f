#include "optim/polar.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "optim/arithmetic.hpp"

namespace gyre::optim {
namespace {

constexpr Quintic jordan_step{3.4445, -4.7750, 2.0315};

double value_at(const Quintic& p, double x) { return x * (p.a + x * x * (p.b + x * x * p.c)); }

/// x ↦ p(x/divisor)
Quintic stretched(const Quintic& p, double divisor) {
  return {p.a / divisor, p.b / std::pow(divisor, 3), p.c / std::pow(divisor, 5)};
}

/// The positive roots of p′ = a + 3bx² + 5cx⁴, in order, for a > 0 > b. Any that is missing is NaN or infinite.
std::array<double, 2> turning_points(const Quintic& p) {
  const double sum = -3 * p.b + std::sqrt(9 * p.b * p.b - 20 * p.a * p.c);
  return {std::sqrt(2 * p.a / sum), std::sqrt(sum / (10 * p.c))};
}

/// The quintic that is 1 − E, 1 + E, 1 − E, 1 + E at four points, for some E.
Quintic alternating_at(const std::array<double, 4>& points) {
  std::array<std::array<double, 5>, 4> rows{};
  for (int i = 0; i < 4; ++i) {
    const double x = points[i];
    rows[i] = {x, std::pow(x, 3), std::pow(x, 5), i % 2 == 0 ? 1.0 : -1.0, 1};
  }
  // Gauss-Jordan. The leading minors are Vandermonde determinants, so no pivot is zero.
  for (int pivot = 0; pivot < 4; ++pivot) {
    for (int i = 0; i < 4; ++i) {
      const double multiple = i == pivot ? 0 : rows[i][pivot] / rows[pivot][pivot];
      for (int j = 0; j < 5; ++j) rows[i][j] -= multiple * rows[pivot][j];
    }
  }
  return {rows[0][4] / rows[0][0], rows[1][4] / rows[1][1], rows[2][4] / rows[2][2]};
}

/// The quintic nearest to 1 over [low, high], by Remez's exchange, which converges quadratically.
Quintic minimax(double low, double high) {
  constexpr int exchanges = 20;
  constexpr Quintic flattest_at_one{15.0 / 8, -10.0 / 8, 3.0 / 8};
  if (low / high >= 1 - 5e-6) return stretched(flattest_at_one, high);
  Quintic p = alternating_at({low, (3 * low + high) / 4, (low + 3 * high) / 4, high});
  for (int i = 0; i < exchanges; ++i) {
    const auto [crest, trough] = turning_points(p);
    p = alternating_at({low, crest, trough, high});
  }
  return p;
}

std::vector<Quintic> polar_express(int steps) {
  // Fitting from no lower than cushion·high keeps the trough of a step off zero, where rounding flips signs.
  constexpr double cushion = 0.02407327424182761;
  constexpr double margin = 1.01;
  constexpr int steps_with_margin = 7;
  std::vector<Quintic> schedule;
  double low = 1e-3;
  for (int step = 0; step < steps; ++step) {
    const double high = step == 0 ? 1 : 2 - low;
    const Quintic fit = minimax(std::max(low, cushion * high), high);
    const double centring = cushion * high > low ? 2 / (value_at(fit, low) + value_at(fit, high)) : 1;
    const Quintic p{centring * fit.a, centring * fit.b, centring * fit.c};
    low = value_at(p, low);
    schedule.push_back(step < steps_with_margin ? stretched(p, margin) : p);
  }
  schedule.front() = stretched(schedule.front(), margin);
  return schedule;
}

}  // namespace

std::vector<Quintic> ns_coefficients(NsSchedule schedule, int steps) {
  require(steps >= 1 && steps <= max_ns_steps, "ns_steps must be from 1 to {}, got {}", max_ns_steps, steps);
  return schedule == NsSchedule::jordan ? std::vector(steps, jordan_step) : polar_express(steps);
}

double apply_steps(std::span<const Quintic> steps, double singular_value) {
  for (const Quintic& step : steps) singular_value = value_at(step, singular_value);
  return singular_value;
}

double largest_output(std::span<const Quintic> steps) {
  double largest = 1;
  for (const Quintic& step : steps) {
    const double input = std::exchange(largest, std::abs(value_at(step, largest)));
    for (const double x : turning_points(step)) {
      if (x < input) largest = std::max(largest, std::abs(value_at(step, x)));
    }
  }
  return largest;
}

Tensor newton_schulz(const Tensor& matrices, std::span<const Quintic> steps, DType precision) {
  require(matrices.shape().rank() >= 2 && matrices.dtype() == DType::f32,
          "newton_schulz: expected f32 matrices, got {} {}", name_of(matrices.dtype()), matrices.shape());
  require(!steps.empty(), "newton_schulz: expected at least one step, got none");
  Tensor result = matrices.empty_like();
  if (result.size() > 0) iterate(result, matrices, steps, precision);
  return result;
}

}  // namespace gyre::optim
