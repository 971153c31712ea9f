#include "optim/logit_bound.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "optim/arithmetic.hpp"
#include "optim/svd.hpp"

namespace gyre::optim {
namespace {

/// r = √width·max|gain| + ‖shift‖
double longest_input(const NormedProjection& layer) {
  const Shape& shape = layer.weight.shape();
  require(shape.rank() == 2 && layer.gain.shape() == Shape{shape[1]} &&
              layer.shift.shape() == Shape{shape[1]} && layer.bias.shape() == Shape{shape[0]},
          "logit bound: gain {}, shift {} and bias {} do not fit weight {}", layer.gain.shape(),
          layer.shift.shape(), layer.bias.shape(), shape);
  for (const Tensor& tensor : {layer.gain, layer.shift, layer.weight, layer.bias}) {
    if (!std::isfinite(norm(tensor))) throw Diverged("logit bound: a layer's parameters are not finite");
  }
  double largest_gain = 0;
  for (const float gain : layer.gain.values()) largest_gain = std::max<double>(largest_gain, std::abs(gain));
  return std::sqrt(shape[1]) * largest_gain + norm(layer.shift);
}

}  // namespace

std::vector<double> attention_logit_bounds(const NormedProjection& qkv, Index heads) {
  const double radius = longest_input(qkv);
  const Index rows = qkv.weight.size(0), width = qkv.weight.size(1);
  require(heads >= 1 && qkv.weight.size() > 0 && rows % (3 * heads) == 0,
          "logit bound: weight {} does not split into q, k and v of {} heads", qkv.weight.shape(), heads);
  const Index head_size = rows / (3 * heads);
  const auto sigma = singular_values(qkv.weight.reshape({3 * heads, head_size, width}).slice(0, 2 * heads));
  const auto longest_output = [&](Index block) {
    return sigma[block].front() * radius + norm(qkv.bias.slice(block * head_size, head_size));
  };
  std::vector<double> bounds(heads);
  for (Index head = 0; head < heads; ++head) {
    bounds[head] = longest_output(head) * longest_output(heads + head) / std::sqrt(head_size);
  }
  return bounds;
}

double output_logit_bound(const NormedProjection& head) {
  const double radius = longest_input(head);
  const Tensor row_norms = head.weight.empty_like(head.weight.shape().with(1, 1), DType::f32);
  norm(row_norms, head.weight);
  const std::vector<float> lengths = row_norms.values(), biases = head.bias.values();
  double bound = 0;
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    bound = std::max(bound, lengths[row] * radius + std::abs(biases[row]));
  }
  return bound;
}

// In bf16, q and k each pass four roundings of up to 2⁻⁸: the input, the weight, the product and its turn.
double rounding_margin(DType precision) { return precision == DType::bf16 ? 0.05 : 1e-3; }

}  // namespace gyre::optim
