#pragma once

#include <map>

#include "lab/learner.hpp"
#include "tests/autograd/fixtures.hpp"

namespace gyre::test {

/// No size is a multiple of a vector's width.
inline TransformerConfig odd_config(Positions positions = Positions::rope, float dropout = 0) {
  return {.vocabulary = 11,
          .layers = 2,
          .heads = 3,
          .width = 18,
          .context = 7,
          .positions = positions,
          .dropout = dropout};
}

/// Weights large enough that every part of the model matters to the logits.
inline Transformer perturbed(const TransformerConfig& config) {
  Transformer model(config, 1);
  for (const Parameter& parameter : model.parameters().all()) {
    const Var noise(Random(2).fork(parameter.name).normal(parameter.value.shape(), 0.2F));
    parameter.value.copy_from((Var(parameter.value) + noise).value());
  }
  return model;
}

inline Tensor random_tokens(Index sequences, Index positions, std::uint64_t seed = 0) {
  std::vector<std::int32_t> ids(sequences * positions);
  for (Index i = 0; i < std::ssize(ids); ++i) ids[i] = Random(seed).below(odd_config().vocabulary, i);
  return Tensor::of_ids({sequences, positions}, ids);
}

inline lab::Batch batch_of(Index sequences) {
  return {random_tokens(sequences, 7), random_tokens(sequences, 7, 1)};
}

inline const Parameter& named(const Model& model, const std::string& name) {
  const std::vector<Parameter>& all = model.parameters().all();
  return all.at(std::ranges::find(all, name, &Parameter::name) - all.begin());
}

inline Tensor columns(const Tensor& tokens, Index first, Index count) {
  Tensor part = Tensor::empty({tokens.size(0), count}, DType::i32);
  for (Index row = 0; row < tokens.size(0); ++row) part[row].copy_from(tokens[row].slice(first, count));
  return part;
}

/// Each option of the transformer, turned on in a config of its own.
inline std::map<std::string, TransformerConfig> variants(const TransformerConfig& base = odd_config()) {
  std::map<std::string, TransformerConfig> all{
      {"mla", base}, {"qk-norm", base}, {"experts", base}, {"tied", base}, {"gpt2", base}};
  all["mla"].attention = AttentionKind::latent;
  all["qk-norm"].qk_norm = true;
  all["experts"].experts = 5;
  all["tied"].tie_head = all["gpt2"].tie_head = true;
  all["gpt2"].head_bias = false;
  all["gpt2"].gelu = GeluForm::tanh;
  all["gpt2"].norm_epsilon = 1e-3F;
  return all;
}

}  // namespace gyre::test
