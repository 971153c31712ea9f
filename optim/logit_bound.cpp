#include "optim/logit_bound.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "optim/arithmetic.hpp"
#include "optim/svd.hpp"

namespace gyre::optim {
namespace {

void require_finite(std::initializer_list<Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (!std::isfinite(norm(tensor))) throw Diverged("logit bound: a layer's parameters are not finite");
  }
}

double largest_size(const Tensor& gain) {
  double largest = 0;
  for (const float entry : gain.values()) largest = std::max<double>(largest, std::abs(entry));
  return largest;
}

/// r = √width·max|gain| + ‖shift‖
double longest_input(const Tensor& gain, const Tensor& shift) {
  require_finite({gain, shift});
  return std::sqrt(gain.size()) * largest_size(gain) + norm(shift);
}

double longest_input(const NormedProjection& layer) {
  const Shape& shape = layer.weight.shape();
  require(shape.rank() == 2 && layer.gain.shape() == Shape{shape[1]} &&
              layer.shift.shape() == Shape{shape[1]} && layer.bias.shape() == Shape{shape[0]},
          "logit bound: gain {}, shift {} and bias {} do not fit weight {}", layer.gain.shape(),
          layer.shift.shape(), layer.bias.shape(), shape);
  require_finite({layer.weight, layer.bias});
  return longest_input(layer.gain, layer.shift);
}

/// The spectral norm of each head's rows of up·down.
std::vector<double> norms_by_head(const Tensor& up, const Tensor& down, Index heads) {
  require(up.shape().rank() == 2 && down.shape().rank() == 2 && up.size(1) == down.size(0) && heads >= 1 &&
              up.size(0) % heads == 0,
          "logit bound: {} x {} is no product of {} heads", up.shape(), down.shape(), heads);
  const Tensor product = up.empty_like({heads, up.size(0) / heads, down.size(1)}, DType::f32);
  kernels::on(up).gemm({kernels::as_rows(product), kernels::as_rows(up), kernels::as_rows(down)});
  require_finite({product});
  std::vector<double> norms;
  for (const std::vector<double>& sigma : singular_values(product)) norms.push_back(sigma.front());
  return norms;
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

double qk_norm_logit_bound(const Tensor& q_gain, const Tensor& k_gain) {
  require_finite({q_gain, k_gain});
  return std::sqrt(q_gain.size()) * largest_size(q_gain) * largest_size(k_gain);
}

std::vector<double> latent_logit_bounds(const LatentProjections& layer, Index heads) {
  require_finite({layer.k_rotary});
  const std::vector<double> q_content = norms_by_head(layer.q_up, layer.q_down, heads),
                            k_content = norms_by_head(layer.k_up, layer.kv_down, heads),
                            q_rotary = norms_by_head(layer.q_rotary, layer.q_down, heads);
  const double k_rotary = singular_values(layer.k_rotary)[0].front(),
               radius = longest_input(layer.gain, layer.shift);
  const Index head_size = layer.q_up.size(0) / heads + layer.k_rotary.size(0);
  std::vector<double> bounds(heads);
  for (Index head = 0; head < heads; ++head) {
    bounds[head] = radius * radius * (q_content[head] * k_content[head] + q_rotary[head] * k_rotary) /
                   std::sqrt(head_size);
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
// Latent attention adds a weight and a product.
double rounding_margin(DType precision) { return precision == DType::bf16 ? 0.05 : 1e-3; }

}  // namespace gyre::optim
