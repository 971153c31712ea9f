#include "models/transformer.hpp"

#include "core/error.hpp"

namespace gyre {

Transformer::Transformer(const TransformerConfig& config, Seed seed, Device device)
    : Model(config, seed, device) {
  const Index width = config.width;
  token_table_ = parameters_.add_embedding("embed", config.vocabulary, width);
  if (config.positions == Positions::learned) {
    position_table_ = parameters_.add_embedding("positions", config.context, width);
  } else {
    rope_table_ = new_rope_table(config.context);
  }
  logit_peaks_ = Tensor::zeros({config.layers, config.heads}, DType::f32, device);
  for (Index layer = 0; layer < config.layers; ++layer) blocks_.push_back(add_block(layer));
  norm_ = add_norm("norm");
  head_.weight = config.tie_head ? parameters_.tie(token_table_)
                                 : parameters_.add_matrix("head", Role::head, config.vocabulary, width);
  if (config.head_bias) head_.bias = parameters_.add_bias("head", config.vocabulary);
}

Norm Transformer::add_norm(const std::string& name) {
  Norm norm = parameters_.add_norm(name, config().width);
  norm.epsilon = config().norm_epsilon;
  return norm;
}

Transformer::Block Transformer::add_block(Index layer) {
  const std::string block = fmt::format("blocks.{}.", layer);
  const Index width = config().width, hidden = TransformerConfig::mlp_expansion * width;
  const auto add_attention = [&]() -> decltype(Block::attention) {
    if (config().attention == AttentionKind::latent) {
      return LatentAttention(parameters_, block + "attn.", config(), logit_peaks_[layer]);
    }
    return PlainAttention(parameters_, block + "attn.", config(), logit_peaks_[layer]);
  };
  const auto add_mlp = [&]() -> decltype(Block::mlp) {
    if (config().experts > 1) return Mixture(parameters_, block + "mlp.", config());
    return Expert{parameters_.add_linear(block + "mlp.up", Role::hidden, hidden, width),
                  parameters_.add_linear(block + "mlp.down", Role::hidden, width, hidden), config().gelu};
  };
  const Norm norm = add_norm(block + "norm1");
  if (!config().qk_norm) {
    add_logit_factor(parameters_, config(), norm.gain, LogitFactor::Kind::gain);
    add_logit_factor(parameters_, config(), norm.shift, LogitFactor::Kind::shift);
  }
  return {norm, add_attention(), add_norm(block + "norm2"), add_mlp()};
}

Tensor Transformer::new_rope_table(Index positions) const {
  const Index content = config().width / config().heads, rotary = config().head_size() - content;
  return (rotary > 0 ? latent_rope_table(positions, rotary, content) : rope_table(positions, content))
      .to(device());
}

Var Transformer::embed(const Tensor& tokens, Index first_position) const {
  Var x = embedding(token_table_, tokens);
  if (!position_table_) return x;
  return x + slice(position_table_, 0, first_position, tokens.size(1));
}

Var Transformer::forward(const Tensor& tokens, const ForwardOptions& options) const {
  require(tokens.shape().rank() == 2, "transformer: tokens must be [sequences, positions], got {}",
          tokens.shape());
  std::vector<KeyValueCache>* const cache = options.cache;
  require(cache == nullptr || cache->size() == blocks_.size(), "transformer: the cache is not for {} blocks",
          blocks_.size());
  const Index first_position = cache != nullptr ? cache->front().length : 0;
  const Index end = first_position + tokens.size(1);
  require(end <= config().context || (rope_table_ && cache == nullptr),
          "transformer: {} positions exceed the context of {}", end, config().context);
  if (options.statistics != nullptr) options.statistics->resize(blocks_.size());
  if (options.routers != nullptr) options.routers->clear();

  // Each place where dropout acts has its own stream, whose draws follow the elements of the whole batch.
  const float rate = options.dropout ? config().dropout : 0;
  const Index first_draw = options.first_sequence * tokens.size(1) * config().width;
  Index place = 0;
  const auto drop = [&](const Var& x) {
    return dropout(x, rate, options.dropout.value_or(Random()).fork(place++), first_draw);
  };
  // x + branch. Unless dropout comes between them, the branch's last product does the sum.
  const auto add_branch = [&](const Var& x, const auto& branch) {
    return rate == 0 ? branch({.residual = x}) : x + drop(branch({.dtype = DType::f32}));
  };

  const DType precision = options.precision;
  AttentionOptions attention{.heads = config().heads,
                             .rope_table = end <= config().context ? rope_table_ : new_rope_table(end)};
  Var x = drop(embed(tokens, first_position));
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    if (options.statistics != nullptr) attention.statistics = &(*options.statistics)[i];
    if (cache != nullptr) attention.cache = &(*cache)[i];
    x = add_branch(x, [&](const LinearOptions& result) {
      const Var input = layer_norm(x, block.norm1, precision);
      return std::visit([&](const auto& attend) { return attend(input, attention, result); }, block.attention);
    });
    x = add_branch(x, [&](const LinearOptions& result) {
      if (const auto* mlp = std::get_if<Expert>(&block.mlp)) {
        return gelu_mlp(layer_norm(x, block.norm2, precision), mlp->up, mlp->down, result, mlp->form);
      }
      return std::get<Mixture>(block.mlp)(
          layer_norm(x, block.norm2), result.residual, precision,
          options.routers != nullptr ? &options.routers->emplace_back() : nullptr);
    });
  }
  return layer_norm(x, norm_, precision);
}

Linear Transformer::head_of_pass() const {
  return {config().tie_head ? alias(head_.weight) : head_.weight, head_.bias};
}

std::vector<KeyValueCache> Transformer::new_cache(Index sequences, DType precision) const {
  std::vector<KeyValueCache> cache(blocks_.size());
  for (KeyValueCache& block : cache) {
    block.keys_and_values = token_table_.value().empty_like(
        {sequences, config().context, 2 * config().heads * config().head_size()}, precision);
  }
  return cache;
}

}  // namespace gyre
