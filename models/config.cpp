#include "models/config.hpp"

#include <limits>
#include <set>

#include "core/error.hpp"

namespace gyre {
namespace {

constexpr double f32 = size_of(DType::f32);

/// Token ids are i32. Under the same limit, no product of two sizes overflows.
void require_size(std::string_view name, Index size, Index least = 1) {
  constexpr Index largest = std::numeric_limits<std::int32_t>::max();
  require(size >= least && size <= largest, "{} must be from {} to {}, got {}", name, least, largest, size);
}

void validate_latent_attention(const TransformerConfig& config) {
  const LatentSizes sizes = config.latent_sizes();
  require_size("query-rank", sizes.query_rank);
  require_size("kv-rank", sizes.key_value_rank);
  require_size("rotary-size", sizes.rotary);
  require(sizes.rotary % 2 == 0, "rotary-size must be even, since RoPE turns pairs, got {}", sizes.rotary);
  require(config.positions == Positions::rope,
          "latent attention needs RoPE positions: without them its rotary parts have no purpose");
  require(!config.qk_norm,
          "qk-norm does not suit latent attention: normalised keys would no longer be linear in the latent "
          "vector; muonclip limits its logits instead");
}

double layer_parameters(double out, double in) { return out * (in + 1); }

double attention_parameters(const TransformerConfig& config) {
  const double w = config.width;
  if (config.attention == AttentionKind::plain) {
    return layer_parameters(3 * w, w) + layer_parameters(w, w) + (config.qk_norm ? 2 * w / config.heads : 0);
  }
  const LatentSizes sizes = config.latent_sizes();
  const double rotary = sizes.rotary;
  return sizes.query_rank * (2 * w + config.heads * rotary) + 3 * w * sizes.key_value_rank + (rotary + w) * w;
}

/// The elements between a token's normalised input and attention's result, with that.
double attention_elements(const TransformerConfig& config) {
  const double w = config.width;
  if (config.attention == AttentionKind::plain) return (config.qk_norm ? 7 : 4) * w;
  // The latent vectors, the parts, the qkv that they make, and the result with and without its padding.
  const LatentSizes sizes = config.latent_sizes();
  const double heads = 1.0 * config.heads * config.head_size();
  return sizes.query_rank + sizes.key_value_rank + (heads + 2 * w + sizes.rotary) + 4 * heads + w;
}

}  // namespace

TransformerConfig TransformerConfig::gpt2() {
  return {.vocabulary = 50257,
          .layers = 12,
          .heads = 12,
          .width = 768,
          .context = 1024,
          .positions = Positions::learned,
          .tie_head = true,
          .head_bias = false,
          .gelu = GeluForm::tanh};
}

void TransformerConfig::validate() const {
  require_size("vocabulary", vocabulary);
  require_size("layers", layers);
  require_size("heads", heads);
  require_size("width", width);
  require_size("context", context);
  require_size("experts", experts);
  require(width % heads == 0, "width {} does not split into {} heads", width, heads);
  require(positions != Positions::rope || width / heads % 2 == 0,
          "RoPE needs an even head size, but width {} over {} heads is {}", width, heads, width / heads);
  require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1), got {}", dropout);
  if (attention == AttentionKind::latent) validate_latent_attention(*this);
  require(experts == 1 || (active_experts >= 1 && active_experts <= experts),
          "active-experts must be from 1 to the {} experts, got {}", experts, active_experts);
  require(balance >= 0 && balance <= 1e6, "balance must be from 0 to a million, got {}", balance);
  require(norm_epsilon > 0 && norm_epsilon <= 1, "norm-epsilon must be above 0 and at most 1, got {}",
          norm_epsilon);
}

LatentSizes TransformerConfig::latent_sizes() const {
  const auto given_or = [](Index given, Index fallback) { return given != 0 ? given : fallback; };
  return {given_or(latent.query_rank, ceil_div(width, 2)), given_or(latent.key_value_rank, ceil_div(width, 4)),
          given_or(latent.rotary, 2 * ceil_div(width / heads, 4))};
}

Index TransformerConfig::head_size() const {
  return width / heads + (attention == AttentionKind::latent ? latent_sizes().rotary : 0);
}

double TransformerConfig::parameter_count() const {
  const double w = width, hidden = mlp_expansion * w, norm = 2 * w;
  const double mlp =
      experts > 1 ? experts * w * (2 * hidden + 1) : layer_parameters(hidden, w) + layer_parameters(w, hidden);
  const double tables = w * vocabulary + (positions == Positions::learned ? w * context : 0);
  const double head = vocabulary * ((tie_head ? 0 : w) + (head_bias ? 1 : 0));
  return tables + layers * (2 * norm + attention_parameters(*this) + mlp) + norm + head;
}

double TransformerConfig::bytes_per_token(DType precision, Passes passes) const {
  const double element = size_of(precision);
  const double stream = f32 * width, row = element * width, logits = f32 * vocabulary;
  const double hidden = mlp_expansion * row * (experts > 1 ? active_experts : 1);
  // A mixture reads f32, copies the token for each expert, weighs each result, and takes a softmax.
  const double routing = experts > 1 ? stream + 3 * row * active_experts + 8 * f32 * experts : 0;
  // Two states of the stream and their norms, then attention and the MLP's hidden layer.
  const double block = 2 * (stream + row) + element * attention_elements(*this) + hidden + routing;
  if (passes == Passes::forward) return block + logits;

  // Every block is kept, with GELU's slope, and with dropout each branch before and after it. One block's
  // gradients exist at a time. The logits' gradient is in the products' precision.
  const double kept = block + hidden + f32 * heads + (dropout > 0 ? 4 * stream : 0);
  return layers * kept + block + logits + element * vocabulary;
}

void ClassifierConfig::validate() const {
  require_size("features", features);
  require_size("classes", classes);
  require_size("width", width);
  require_size("an MLP's layers", layers, 3);
  require(bottleneck >= 0 && bottleneck <= width, "bottleneck must be at most the width of {}, got {}", width,
          bottleneck);
}

Index ClassifierConfig::width_before(Index layer) const {
  if (layer == 0) return features;
  if (layer == layers) return classes;
  return layer == (layers + 1) / 2 ? bottleneck_width() : width;
}

double ClassifierConfig::parameter_count() const {
  // All but those at the ends and on either side of the bottleneck are square.
  const Index middle = (layers + 1) / 2;
  const std::set<Index> others{0, middle - 1, middle, layers - 1};
  double count = (layers - std::ssize(others)) * layer_parameters(width, width);
  for (const Index layer : others) count += layer_parameters(width_before(layer + 1), width_before(layer));
  return count;
}

double ClassifierConfig::bytes_per_token(DType precision, Passes passes) const {
  // Each layer's result before and after the ReLU, and one layer's gradients.
  const double rows = passes == Passes::forward ? 3 : 2.0 * layers;
  return f32 * (features + 3.0 * classes) + size_of(precision) * (features + rows * width);
}

double parameter_count(const ModelConfig& config) {
  return std::visit([](const auto& sizes) { return sizes.parameter_count(); }, config);
}

double bytes_per_token(const ModelConfig& config, DType precision, Passes passes) {
  return std::visit([&](const auto& sizes) { return sizes.bytes_per_token(precision, passes); }, config);
}

}  // namespace gyre
