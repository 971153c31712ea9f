#include "autograd/gradient_check.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "autograd/arithmetic.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"
#include "core/random.hpp"

namespace gyre {
namespace {

double numeric_slope(const Tensor& element, FunctionRef<Var()> loss, float step) {
  const float centre = element.item();
  const auto set = [&](float value) { element.copy_from(Tensor::full({}, value)); };
  const auto secant = [&](float reach) {
    const float high = centre + reach, low = centre - reach;
    set(high);
    const double above = loss().value().item();
    set(low);
    const double below = loss().value().item();
    set(centre);
    return (above - below) / (double{high} - low);
  };
  // A secant's error grows as reach², which this combination cancels.
  return (4 * secant(step) - secant(2 * step)) / 3;
}

}  // namespace

GradientMismatch check_gradients(std::span<const Var> leaves, FunctionRef<Var()> loss,
                                 const GradientCheckOptions& options) {
  require(options.step > 0 && options.elements_per_leaf > 0,
          "check_gradients: the step and the elements per leaf must be positive, got {} and {}", options.step,
          options.elements_per_leaf);
  differentiate(leaves, loss);
  GradientMismatch worst;
  for (Index leaf = 0; leaf < std::ssize(leaves); ++leaf) {
    const std::vector<float> gradient = leaves[leaf].gradient().values();
    const Index size = std::ssize(gradient);
    const Tensor values = leaves[leaf].value().reshape({size});
    require_f32("check_gradients: a leaf", values, {size});
    double largest = std::numeric_limits<float>::min();
    for (const float slope : gradient) largest = std::max<double>(largest, std::abs(slope));

    for (Index i = 0; i < std::min(size, options.elements_per_leaf); ++i) {
      const Index element = size <= options.elements_per_leaf ? i : Random(leaf).below(size, i);
      const double analytic = gradient[element], numeric = numeric_slope(values[element], loss, options.step);
      double error = std::abs(analytic - numeric) / std::max(largest, std::abs(numeric));
      if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
      if (error > worst.error) worst = {error, leaf, element, analytic, numeric};
    }
  }
  return worst;
}

}  // namespace gyre
