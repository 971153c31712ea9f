#include "models/transformer.hpp"

#include <limits>

#include "core/error.hpp"

namespace gyre {
namespace {

constexpr Index mlp_expansion = 4;

}  // namespace

void TransformerConfig::validate() const {
  // Token ids are i32. Under the same limit, no product of two sizes overflows.
  constexpr Index largest = std::numeric_limits<std::int32_t>::max();
  const auto require_size = [&](std::string_view name, Index size) {
    require(size >= 1 && size <= largest, "{} must be from 1 to {}, got {}", name, largest, size);
  };
  require_size("vocabulary", vocabulary);
  require_size("layers", layers);
  require_size("heads", heads);
  require_size("width", width);
  require_size("context", context);
  require(width % heads == 0, "width {} does not split into {} heads", width, heads);
  require(positions != Positions::rope || width / heads % 2 == 0,
          "RoPE needs an even head size, but width {} over {} heads is {}", width, heads, width / heads);
  require(dropout >= 0 && dropout < 1, "dropout must be in [0, 1), got {}", dropout);
}

double TransformerConfig::parameter_count() const {
  const double w = width, hidden = mlp_expansion * w, norm = 2 * w;
  const auto layer = [](double out, double in) { return out * (in + 1); };
  const double block = 2 * norm + layer(3 * w, w) + layer(w, w) + layer(hidden, w) + layer(w, hidden);
  const double tables = w * vocabulary + (positions == Positions::learned ? w * context : 0);
  return tables + layers * block + norm + layer(vocabulary, w);
}

double TransformerConfig::bytes_per_token(DType precision, Passes passes) const {
  const double f32 = size_of(DType::f32), element = size_of(precision);
  const double stream = f32 * width, row = element * width, logits = f32 * vocabulary;
  // Two states of the stream and their norms, then qkv, attention's result and the MLP's hidden layer.
  const double block = 2 * (stream + row) + (3 + 1 + mlp_expansion) * row;
  if (passes == Passes::forward) return block + logits;

  // Every block is kept, with GELU's slope, and with dropout each branch before and after it. One block's
  // gradients exist at a time. The logits' gradient is rounded for bf16 products.
  const double kept = block + mlp_expansion * row + f32 * heads + (dropout > 0 ? 4 * stream : 0);
  return layers * kept + block + 2 * logits + (precision == DType::f32 ? 0 : element * vocabulary);
}

Transformer::Transformer(const TransformerConfig& config, std::uint64_t seed, Device device)
    : config_(config), parameters_(Random(seed).fork("weights"), device) {
  config.validate();
  const Index width = config.width, hidden = mlp_expansion * width;
  token_table_ = parameters_.add_embedding("embed", config.vocabulary, width);
  if (config.positions == Positions::learned) {
    position_table_ = parameters_.add_embedding("positions", config.context, width);
  } else {
    rope_table_ = rope_table(config.context, width / config.heads).to(device);
  }
  logit_peaks_ = Tensor::zeros({config.layers, config.heads}, DType::f32, device);
  for (Index layer = 0; layer < config.layers; ++layer) {
    const std::string block = fmt::format("blocks.{}.", layer);
    blocks_.push_back({
        .norm1 = parameters_.add_norm(block + "norm1", width),
        .qkv = parameters_.add_linear(block + "attn.qkv", Role::hidden, 3 * width, width, 3 * config.heads),
        .out = parameters_.add_linear(block + "attn.out", Role::hidden, width, width),
        .norm2 = parameters_.add_norm(block + "norm2", width),
        .up = parameters_.add_linear(block + "mlp.up", Role::hidden, hidden, width),
        .down = parameters_.add_linear(block + "mlp.down", Role::hidden, width, hidden),
    });
    for (const Var& leaf : {blocks_.back().qkv.weight, blocks_.back().qkv.bias}) {
      for (const Index first_row : {Index{0}, width}) {
        parameters_.add_logit_rows(leaf, {logit_peaks_[layer], first_row, width, 0.5F});
      }
    }
  }
  norm_ = parameters_.add_norm("norm", width);
  head_ = parameters_.add_linear("head", Role::head, config.vocabulary, width);
}

Var Transformer::embed(const Tensor& tokens, Index first_position) const {
  Var x = embedding(token_table_, tokens);
  if (!position_table_) return x;
  return x + slice(position_table_, 0, first_position, tokens.size(1));
}

Var Transformer::logits(const Tensor& tokens, const ForwardOptions& options) const {
  require(tokens.shape().rank() == 2, "transformer: tokens must be [sequences, positions], got {}",
          tokens.shape());
  std::vector<KeyValueCache>* const cache = options.cache;
  require(cache == nullptr || cache->size() == blocks_.size(), "transformer: the cache is not for {} blocks",
          blocks_.size());
  const Index first_position = cache != nullptr ? cache->front().length : 0;
  const Index end = first_position + tokens.size(1);
  require(end <= config_.context || (rope_table_ && cache == nullptr),
          "transformer: {} positions exceed the context of {}", end, config_.context);
  if (options.statistics != nullptr) options.statistics->resize(blocks_.size());

  // Each place where dropout acts has its own stream, whose draws follow the elements of the whole batch.
  const float rate = options.dropout ? config_.dropout : 0;
  const Index first_draw = options.first_sequence * tokens.size(1) * config_.width;
  Index place = 0;
  const auto drop = [&](const Var& x) {
    return dropout(x, rate, options.dropout.value_or(Random()).fork(place++), first_draw);
  };
  // x + branch. Unless dropout comes between them, the branch's last product does the sum.
  const auto add_branch = [&](const Var& x, const auto& branch) {
    return rate == 0 ? branch({.residual = x}) : x + drop(branch({.dtype = DType::f32}));
  };

  const DType precision = options.precision;
  AttentionOptions attention{.heads = config_.heads,
                             .rope_table = end <= config_.context
                                               ? rope_table_
                                               : rope_table(end, config_.width / config_.heads).to(device())};
  Var x = drop(embed(tokens, first_position));
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    if (options.statistics != nullptr) attention.statistics = &(*options.statistics)[i];
    if (cache != nullptr) attention.cache = &(*cache)[i];
    x = add_branch(x, [&](const LinearOptions& result) {
      const Var qkv = linear(layer_norm(x, block.norm1, precision), block.qkv);
      return linear(causal_attention(qkv, attention), block.out, result);
    });
    x = add_branch(x, [&](const LinearOptions& result) {
      return gelu_mlp(layer_norm(x, block.norm2, precision), block.up, block.down, result);
    });
  }
  return linear(layer_norm(x, norm_, precision), head_, {.dtype = DType::f32});
}

std::vector<KeyValueCache> Transformer::new_cache(Index sequences, DType precision) const {
  std::vector<KeyValueCache> cache(blocks_.size());
  for (KeyValueCache& block : cache) {
    block.keys_and_values =
        token_table_.value().empty_like({sequences, config_.context, 2 * config_.width}, precision);
  }
  return cache;
}

}  // namespace gyre
