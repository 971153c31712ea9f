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
  if (low / high >= 1 - 5e-6) return flattest_at_one.stretched(high);
  Quintic p = alternating_at({low, (3 * low + high) / 4, (low + 3 * high) / 4, high});
  for (int i = 0; i < exchanges; ++i) {
    const auto [crest, trough] = turning_points(p);
    p = alternating_at({low, crest, trough, high});
  }
  return p;
}

/// From modded-nanogpt's record 92, which divides X by 1.05 first. They have no other room for rounding, and
/// without a margin bf16 makes them overflow on many matrices of low rank.
std::vector<Quintic> anvil() {
  constexpr double margin = 1.02;
  return {Quintic{3.923798038567, -6.095026865488, 3.905234618423, margin}.stretched(1.05),
          {3.278126713798, -3.328923386476, 0.989127286973, margin},
          {3.505298394150, -5.137358782410, 1.968325560615, margin},
          {2.815058591845, -3.685181239622, 1.417196497642, margin},
          {2.245503932403, -2.443826979899, 0.963091710461, margin},
          {2.256537145403, -2.166840097229, 0.929501253245}};
}

}  // namespace

std::vector<Quintic> PolarExpress::coefficients(int steps) const {
  std::vector<Quintic> schedule;
  double low = lowest;
  for (int step = 0; step < steps; ++step) {
    const double high = step == 0 ? 1 : 2 - low;
    const Quintic fit = minimax(std::max(low, cushion * high), high);
    const double centring = cushion * high > low ? 2 / (value_at(fit, low) + value_at(fit, high)) : 1;
    const Quintic p{centring * fit.a, centring * fit.b, centring * fit.c};
    const Quintic safe = step < steps_with_margin ? p.stretched(step_margin) : p;
    low = value_at(plans_for_margins ? safe : p, low);
    schedule.push_back(step == 0 ? safe.stretched(norm_margin) : safe);
  }
  return schedule;
}

int default_steps(NsSchedule schedule) {
  constexpr std::array steps{5, 5, 6, 20, 13};
  return steps[static_cast<int>(schedule)];
}

std::vector<Quintic> ns_coefficients(NsSchedule schedule, int steps) {
  require(steps >= 1 && steps <= max_ns_steps, "ns_steps must be from 1 to {}, got {}", max_ns_steps, steps);
  const bool is_fixed = schedule == NsSchedule::anvil || schedule == NsSchedule::converged;
  require(!is_fixed || steps == default_steps(schedule),
          "ns_steps must be {} for this schedule, whose steps only work together, got {}",
          default_steps(schedule), steps);
  switch (schedule) {
    case NsSchedule::jordan: return std::vector(steps, jordan_step);
    case NsSchedule::polar_express: return PolarExpress().coefficients(steps);
    case NsSchedule::anvil: return anvil();
    case NsSchedule::cubic: return std::vector(steps, Quintic{1.5, -0.5, 0});
    case NsSchedule::converged:
      return PolarExpress{.lowest = 1e-5, .steps_with_margin = 10}.coefficients(steps);
  }
  return {};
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

Tensor converged_polar(const Tensor& matrices) {
  return newton_schulz(matrices, ns_coefficients(NsSchedule::converged, default_steps(NsSchedule::converged)));
}

// A + iB ↦ [A −B; B A] keeps products and turns ᴴ into ᵀ, so it keeps polar factors too.
Complex converged_polar(const Complex& matrices) {
  const auto& [real, imaginary] = matrices;
  require(real && imaginary && real.shape().rank() >= 2 && real.shape() == imaginary.shape() &&
              real.dtype() == DType::f32 && imaginary.dtype() == DType::f32 &&
              real.device() == imaginary.device(),
          "converged_polar: expected f32 matrices of one shape and device, got {} and {}", real.shape(),
          imaginary.shape());
  const Index rows = real.size(-2), cols = real.size(-1);
  const auto quarter = [&](const Tensor& whole, Index down, Index across) {
    return kernels::as_matrices(whole).row_range(down * rows, rows).col_range(across * cols, cols);
  };
  const auto copy = [&backend = kernels::on(real)](const kernels::View& to, const kernels::View& from,
                                                   float sign) {
    backend.map({.op = kernels::MapOp::scale, .out = to, .a = from, .alpha = sign});
  };
  const Tensor doubled = real.empty_like(real.shape().with(-2, 2 * rows).with(-1, 2 * cols), DType::f32);
  for (const Index i : {0, 1}) {
    copy(quarter(doubled, i, i), kernels::as_matrices(real), 1);
    copy(quarter(doubled, 1 - i, i), kernels::as_matrices(imaginary), i == 0 ? 1 : -1);
  }
  const Tensor polar = converged_polar(doubled);
  Complex result{real.empty_like(), real.empty_like()};
  copy(kernels::as_matrices(result.real), quarter(polar, 0, 0), 1);
  copy(kernels::as_matrices(result.imaginary), quarter(polar, 1, 0), 1);
  return result;
}

}  // namespace gyre::optim
