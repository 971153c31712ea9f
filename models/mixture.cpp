#include "models/mixture.hpp"

#include <limits>

#include "core/error.hpp"

namespace gyre {
namespace {

/// A row for each choice of an expert by a token, sorted by expert and then by token.
struct Routing {
  std::vector<Index> loads;
  /// i32 [rows]: each row's token, and its place among the probabilities.
  Tensor tokens, places;
};

/// From probabilities of [experts, tokens]. Of equal ones, and of NaNs, a token takes the first.
Routing route(const Tensor& probabilities, Index active) {
  const Index experts = probabilities.size(0), tokens = probabilities.size(1);
  require(probabilities.size() <= std::numeric_limits<std::int32_t>::max(),
          "mixture: {} tokens are too many to route to {} experts at once", tokens, experts);
  const std::vector<float> values = probabilities.values();
  Routing routing{std::vector<Index>(experts), Tensor::empty({active * tokens}, DType::i32),
                  Tensor::empty({active * tokens}, DType::i32)};

  std::vector<std::uint8_t> is_chosen(values.size());
  for (Index token = 0; token < tokens; ++token) {
    for (Index choice = 0; choice < active; ++choice) {
      Index best = -1;
      for (Index place = token; place < experts * tokens; place += tokens) {
        if (is_chosen[place] == 0 && (best < 0 || values[place] > values[best])) best = place;
      }
      is_chosen[best] = 1;
    }
  }
  auto row_token = routing.tokens.span<std::int32_t>().begin(),
       row_place = routing.places.span<std::int32_t>().begin();
  for (Index expert = 0; expert < experts; ++expert) {
    for (Index token = 0; token < tokens; ++token) {
      if (is_chosen[expert * tokens + token] == 0) continue;
      *row_token++ = static_cast<std::int32_t>(token);
      *row_place++ = static_cast<std::int32_t>(expert * tokens + token);
      ++routing.loads[expert];
    }
  }
  return routing;
}

/// [experts, sequences, 1]: each expert's share of a sequence's choices.
Tensor shares_of(const Routing& routing, Index sequences, Index positions, Index active) {
  Tensor shares = Tensor::zeros({std::ssize(routing.loads), sequences, 1});
  const std::span<float> counts = shares.span();
  for (const std::int32_t place : routing.places.span<std::int32_t>()) ++counts[place / positions];
  for (float& count : counts) count /= static_cast<float>(active * positions);
  return shares;
}

}  // namespace

Mixture::Mixture(ParameterSet& parameters, const std::string& prefix, const TransformerConfig& config)
    : active_(config.active_experts),
      balance_(config.balance),
      // Like the output head, it reads the stream into a number of logits that does not grow with the width.
      router_(parameters.add_matrix(prefix + "router", Role::head, config.experts, config.width)) {
  const Index hidden = TransformerConfig::mlp_expansion * config.width;
  const std::vector<Var> up = parameters.add_bank(prefix + "up", config.experts, hidden, config.width);
  const std::vector<Var> down = parameters.add_bank(prefix + "down", config.experts, config.width, hidden);
  for (Index i = 0; i < config.experts; ++i) experts_.push_back({{up[i]}, {down[i]}, config.gelu});
}

Var Mixture::operator()(const Var& x, const Var& residual, DType precision,
                        RouterStatistics* statistics) const {
  const Index sequences = x.shape()[0], positions = x.shape()[1], experts = std::ssize(experts_);
  const Shape flat{sequences * positions, x.shape()[2]};
  const Var tokens = reshape(x, flat);
  // A row per expert, since kernels are fastest along long rows.
  const Var probabilities = softmax(transpose(linear(tokens, {router_})), 0);
  const Routing routing = route(probabilities.value(), active_);
  if (statistics != nullptr) {
    const Var shares(shares_of(routing, sequences, positions, active_).to(x.device()));
    const Var totals = sum(reshape(probabilities, {experts, sequences, positions}), 2);
    *statistics = {routing.loads, balance_ * experts * sum(shares * totals)};
  }

  const Var gates = embedding(reshape(probabilities, {probabilities.value().size(), 1}), routing.places);
  const Var results = expert_mlp(embedding(tokens, routing.tokens, precision), experts_, routing.loads);
  const Var base = residual ? reshape(residual, flat) : Var(Tensor::zeros(flat, DType::f32, x.device()));
  return reshape(add_to_rows(base, routing.tokens, results * gates), x.shape());
}

}  // namespace gyre
