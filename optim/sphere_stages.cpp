#include <cmath>

#include "core/function_ref.hpp"
#include "optim/stages.hpp"
#include "optim/svd.hpp"

namespace gyre::optim::stages {
namespace {

using kernels::as_matrices;
using kernels::MapOp;
using kernels::View;

void normalize(const Tensor& matrices) { map(MapOp::quotient, matrices, matrices, matrix_norms(matrices)); }

/// Each matrix's largest singular value, with its vectors in u and v as rows, for the matrix laid wide.
/// Squaring WWᵀ seven times does the work of 128 power iterations.
Tensor top_singular_triple(const Tensor& weight, const Tensor& guess, const Tensor& u, const Tensor& v) {
  constexpr int squarings = 7;
  const kernels::Backend& backend = kernels::on(weight);
  const View w = as_matrices(weight).wide();
  Tensor power = weight.empty_like({w.count, w.rows, w.rows}, DType::f32), next = power.empty_like();
  backend.gemm({.c = as_matrices(power), .a = w, .b = w.transposed(), .symmetric = true});
  for (int i = 0; i < squarings; ++i, std::swap(power, next)) {
    if (i % 2 == 0) normalize(power);
    backend.gemm({.c = as_matrices(next), .a = as_matrices(power), .b = as_matrices(power), .symmetric = true});
  }
  backend.gemm({as_matrices(u), as_matrices(guess), as_matrices(power)});
  normalize(u);
  backend.gemm({as_matrices(v), as_matrices(u), w});
  Tensor largest = matrix_norms(v);
  map(MapOp::quotient, v, v, largest);
  return largest;
}

/// A root of an increasing function, near `start`, which is returned if ten doubling strides pass none. The
/// function's last call is at the result.
double root_near(double start, FunctionRef<double(double)> h) {
  constexpr double tolerance = 2e-4;
  double value = h(start), near = start, far = start;
  const double toward = value > 0 ? -1 : 1;
  for (int stride = 0; std::abs(value) > tolerance && value * toward < 0; ++stride) {
    if (stride == 10) return h(start), start;
    near = std::exchange(far, far + toward * std::ldexp(1e-3, stride));
    value = h(far);
  }
  double root = far;
  for (int halving = 0; halving < 20 && std::abs(value) > tolerance; ++halving) {
    value = h(root = (near + far) / 2);
    (value * toward < 0 ? near : far) = root;
  }
  return root;
}

}  // namespace

Stage to_sphere(double cap) {
  const auto start = [](Slot& slot) {
    const View w = as_matrices(slot.weight).wide();
    slot.add("sphere.guess", {1, 1, w.rows});
    slot.add("sphere.left", {w.count, 1, w.rows});
    slot.add("sphere.right", {w.count, 1, w.cols});
    slot["sphere.guess"].copy_from(Random().normal({1, 1, w.rows}));
  };
  const auto project = [=](Slot& slot) {
    const std::vector<std::vector<double>> spectra = singular_values(slot.weight);
    for (Index i = 0; i < slot.weight.size(0); ++i) {
      if (spectra[i][0] > 0)
        scale(slot.weight[i], spectral_radius(cap, slot.weight) / spectra[i][0], slot.weight[i]);
    }
  };
  const auto apply = [=](Slot& slot, Update&) {
    const Tensor factors =
        top_singular_triple(slot.weight, slot["sphere.guess"], slot["sphere.left"], slot["sphere.right"]);
    const Tensor radius = factors.empty_like();
    fill(radius, spectral_radius(cap, slot.weight));
    multiply(slot.weight, slot.weight, mapped(MapOp::quotient, radius, factors));
  };
  return {.name = "sphere", .start = start, .project = project, .apply = apply, .products = 5};
}

// The search reads each trial's result on the host, so on a GPU this stage keeps its step from being one graph.
Stage orthogonalize_along_sphere(const std::vector<Quintic>& steps) {
  const auto start = [](Slot& slot) { slot.add("along_sphere.multiplier", {slot.weight.size(0), 1}); };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor norms = matrix_norms(update.direction),
                 unit = mapped(MapOp::quotient, update.direction, norms);
    const Tensor normal = unit.empty_like(), overlap = unit.empty_like({}, DType::f32);
    kernels::on(unit).map({MapOp::multiply, as_matrices(normal).wide(),
                           as_matrices(slot["sphere.left"]).transposed(), as_matrices(slot["sphere.right"])});
    update.rewrite_direction();
    for (Index i = 0; i < unit.size(0); ++i) {
      const Tensor direction = update.direction[i], multiplier = slot["along_sphere.multiplier"][i];
      const double guess = norms[i].item() == 0 ? 0 : multiplier.item();
      fill(multiplier, root_near(guess, [&](double nu) {
             combine(direction, 1, unit[i], nu, normal[i]);
             iterate(direction, direction, steps, update.precision);
             dot(overlap, direction, normal[i]);
             return overlap.item();
           }));
    }
  };
  return {
      .name = "along_sphere", .start = start, .apply = apply, .products = 12 * static_cast<int>(steps.size())};
}

}  // namespace gyre::optim::stages
