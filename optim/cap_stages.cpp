#include <algorithm>
#include <array>
#include <cmath>

#include "optim/stages.hpp"
#include "optim/svd.hpp"

namespace gyre::optim {
namespace {

using kernels::as_matrices;
using kernels::View;

/// What x − αx³ and then x + αx³ leave of k, with t = αk². Up to t = ⅓ both rise all the way to k.
double soft_share(double t) { return (1 - t) * (1 + t * (1 - t) * (1 - t)); }
constexpr double strongest = 1.0 / 3;
/// Past this norm WWᵀ could overflow f32, so W is first scaled down to it.
constexpr double longest_reach = 1e18;

std::function<void(Slot&)> clip_to(double cap) {
  return
      [=](Slot& slot) { slot.weight.copy_from(clip_spectrum(slot.weight, spectral_radius(cap, slot.weight))); };
}

}  // namespace

double spectral_radius(double cap, const Tensor& matrices) {
  return cap * shape_factor(ShapeScale::mup, matrices.size(-2), matrices.size(-1));
}

double soft_cap_strength(double reach, double cap) {
  double low = 0, high = strongest;
  for (int halving = 0; halving < 60; ++halving) {
    const double t = (low + high) / 2;
    (reach * soft_share(t) > cap ? low : high) = t;
  }
  return high / (reach * reach);
}

namespace stages {

Stage soft_cap(double cap, double peak, const DecayOptions& decay) {
  const auto apply = [=](Slot& slot, Update& update) {
    const double rounding_margin = update.precision == DType::bf16 ? 1.1 : 1.05;
    const double radius = spectral_radius(cap, slot.weight);
    double reach = radius * std::abs(1 - decay.share_of_weight(update)) +
                   rounding_margin * peak * update.rate * update.scale;
    if (reach > longest_reach) {
      scale(slot.weight, longest_reach / reach, slot.weight);
      reach = longest_reach;
    }
    // One pair of cubics takes off at most 23%, so a longer step needs several.
    for (; reach > radius; reach *= soft_share(strongest)) {
      const double alpha = soft_cap_strength(reach, radius);
      const std::array<Quintic, 2> pair{{{1, -alpha, 0}, {1, alpha, 0}}};
      iterate(slot.weight, slot.weight, pair, DType::f32, /*normalize=*/false);
    }
  };
  return {.name = "soft_cap", .project = clip_to(cap), .apply = apply, .products = 3};
}

// With W laid wide, c the radius and O its polar factor, ½(I − sign(c²I − WWᵀ)) projects on the singular values
// above c, and those move to cO. The small ones, where O is least exact, are not touched.
Stage hard_cap(double cap) {
  const auto apply = [cap, steps = ns_coefficients(NsSchedule::polar_express, 8)](Slot& slot, Update&) {
    const kernels::Backend& backend = kernels::on(slot.weight);
    const float radius = spectral_radius(cap, slot.weight);
    const View w = as_matrices(slot.weight).wide();
    const Tensor signs = slot.weight.empty_like({w.count, w.rows, w.rows}, DType::f32);
    backend.gemm({.c = as_matrices(signs),
                  .a = w,
                  .b = w.transposed(),
                  .alpha = -1,
                  .diagonal = radius * radius,
                  .symmetric = true});
    iterate(signs, signs, steps, DType::f32);

    const Tensor half_gap = newton_schulz(slot.weight, steps);
    combine(half_gap, radius / 2, half_gap, -0.5F, slot.weight);
    combine(slot.weight, 1, slot.weight, 1, half_gap);
    backend.gemm(
        {.c = w, .a = as_matrices(signs), .b = as_matrices(half_gap).wide(), .alpha = -1, .addend = w});
  };
  return {.name = "hard_cap", .project = clip_to(cap), .apply = apply, .products = 50};
}

}  // namespace stages
}  // namespace gyre::optim
