// Latent attention, QK-norm, the mixture of experts, the tied head, and the classifier.

#include <numeric>

#include "autograd/arithmetic.hpp"
#include "autograd/gradient_check.hpp"
#include "lab/run/evaluation.hpp"
#include "models/classifier.hpp"
#include "optim/recipes.hpp"
#include "tests/models/fixtures.hpp"

namespace gyre::test {
namespace {

using testing::ElementsAre;

Var stream() { return Var(Random(4).normal({2, 7, 18})); }
Var times(const Var& x, const Var& weight) { return matmul(x, transpose(weight)); }

void scale(const Tensor& tensor, float factor) {
  compute_into(tensor, {.op = kernels::MapOp::scale, .a = tensor, .alpha = factor});
}

/// softmax(products/√size, over earlier positions)·v for one head.
Var attend(const Var& products, float size, const Var& v) {
  const Tensor mask = Tensor::zeros({7, 7});
  for (Index i = 0; i < 7; ++i) std::ranges::fill(mask[i].span().subspan(i + 1), -1e4F);
  return matmul(softmax(1 / std::sqrt(size) * products + Var(mask), -1), v);
}

Var three_heads(FunctionRef<Var(Index)> head) {
  return concatenate(concatenate(head(0), head(1), 2), head(2), 2);
}

/// The first block's peak logit of each head.
std::vector<float> peaks(const Transformer& model, const lab::Batch& batch = batch_of(8),
                         DType precision = DType::f32) {
  lab::compute_gradients(model, batch, {.precision = precision, .watch_logits = true});
  return model.logit_peaks()[0].values();
}

TEST(Variants, CountTheirParameters) {
  for (const auto& [name, config] : variants()) {
    Index count = 0;
    const Transformer model(config, 1);
    for (const Parameter& parameter : model.parameters().all()) count += parameter.value.size();
    EXPECT_EQ(config.parameter_count(), count) << name;
  }
  const Transformer toy({.vocabulary = 5, .layers = 1, .attention = AttentionKind::latent}, 1);
  Index in_attention = 0;
  for (const Parameter& parameter : toy.parameters().all()) {
    if (parameter.name.starts_with("blocks.0.attn.")) in_attention += parameter.value.size();
  }
  EXPECT_EQ(in_attention, 51'200);
  EXPECT_EQ(toy.config().head_size(), 48);
}

TEST(Variants, GradientsMatchFiniteDifferences) {
  for (auto [name, config] : variants()) {
    config.active_experts = config.experts;  // A change of expert is a jump in the loss.
    const Transformer model = perturbed(config);
    const auto loss = [&] { return cross_entropy(model.logits(random_tokens(2, 5)), random_tokens(2, 5, 1)); };
    const GradientMismatch worst =
        check_gradients(model.parameters().leaves(), loss, {.step = 0.03F, .elements_per_leaf = 5});
    EXPECT_LT(worst.error, 1e-2) << name << ", leaf " << worst.leaf;
  }
}

TEST(Variants, ACacheGivesTheLogitsOfTheWholeForwardPass) {
  const Tensor tokens = random_tokens(2, 7);
  for (const auto& [name, config] : variants()) {
    const Transformer model = perturbed(config);
    const Var whole = model.logits(tokens);
    std::vector<KeyValueCache> cache = model.new_cache(2, DType::f32);
    Index first = 0;
    for (const Index count : {3, 1, 2, 1}) {
      const Var part = model.logits(columns(tokens, first, count), {.cache = &cache});
      EXPECT_LT(relative_error(part.value(), slice(whole, 1, first, count).value()), 1e-5) << name;
      first += count;
    }
  }
}

TEST(Variants, GradientsIgnoreTheShardsAndStayNearInBf16) {
  for (const auto& [name, config] : variants(odd_config(Positions::rope, 0.2F))) {
    const Transformer model = perturbed(config);
    const auto gradients = [&](const lab::StepOptions& options) {
      lab::compute_gradients(model, batch_of(8), options);
      return copy_gradients(model.parameters().leaves());
    };
    const Tensors whole = gradients({});
    EXPECT_LT(relative_error(gradients({.accumulate = 8}), whole), 1e-4) << name;
    if (config.experts > 1) continue;  // Rounding can change a token's expert.
    EXPECT_LT(relative_error(gradients({.precision = DType::bf16}), whole), 0.1) << name;
  }
}

TEST(Variants, LearnWithTheSameBitsOnAnyThreadCount) {
  for (const auto& variant : variants()) {
    const auto train = [&](int threads) {
      const UseThreads use(threads);
      const Transformer model(variant.second, 7);
      optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults("muon")));
      const std::vector<double> losses = lab::train_steps(model, optimizer, 20, [](Index) {
        return lab::Step{batch_of(8), {.precision = DType::bf16, .accumulate = 4}};
      });
      EXPECT_LT(losses.back(), losses.front() - 0.1) << variant.first;
      Tensors weights;
      for (const Parameter& parameter : model.parameters().all()) weights.push_back(parameter.value);
      return weights;
    };
    const Tensors expected = train(1);
    for (const int threads : {2, 7}) EXPECT_TRUE(same_bits(train(threads), expected)) << variant.first;
  }
}

TEST(Variants, RefuseWhatMakesNoSense) {
  constexpr AttentionKind mla = AttentionKind::latent;
  const std::map<std::string, TransformerConfig> refusals = {
      {"needs RoPE positions", {.vocabulary = 5, .positions = Positions::learned, .attention = mla}},
      {"qk-norm does not suit latent attention", {.vocabulary = 5, .attention = mla, .qk_norm = true}},
      {"rotary-size must be even", {.vocabulary = 5, .attention = mla, .latent = {.rotary = 3}}},
      {"kv-rank must be from 1", {.vocabulary = 5, .attention = mla, .latent = {.key_value_rank = -1}}},
      {"active-experts must be from 1 to the 4 experts", {.vocabulary = 5, .experts = 4, .active_experts = 5}},
      {"balance must be from 0", {.vocabulary = 5, .experts = 4, .balance = -1}},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { refusal.second.validate(); }, fails_with(refusal.first.c_str()));
  }
  const Var x = stream(), gain(Tensor::zeros({4})), square(Tensor::zeros({4, 4}));
  const std::vector<Expert> experts(2, {{square}, {square}});
  EXPECT_THAT([&] { qk_norm(x, gain, gain); }, fails_with("does not hold q, k and v in heads of size 4"));
  EXPECT_THAT([&] { latent_attention({x, x, x, x, x}, {.heads = 3}); }, fails_with("the rotary parts"));
  EXPECT_THAT([&] { expert_mlp(square, experts, std::vector<Index>{2, 3}); },
              fails_with("do not divide the rows"));
  EXPECT_THAT([&] { add_to_rows(square, Tensor::of_ids({1}, {0}), square); }, fails_with("do not fit ids"));
}

TEST(LatentAttention, MatchesItsDefinition) {
  const Transformer model = perturbed(variants()["mla"]);
  const auto& layer = std::get<LatentAttention>(model.blocks()[0].attention);
  const Var x = stream(), query = times(x, layer.q_down), latent = times(x, layer.kv_down);
  const Tensor table = rope_table(7, 4);
  const Var heads = three_heads([&](Index head) {
    const auto own = [&](const Var& input, const Var& weight, Index size) {
      return times(input, slice(weight, 0, head * size, size));
    };
    const Var content = times(own(query, layer.q_up, 6), own(latent, layer.k_up, 6));
    const Var rotary = times(rope(own(query, layer.q_rotary, 4), table), rope(times(x, layer.k_rotary), table));
    return attend(content + rotary, 10, own(latent, layer.v_up, 6));
  });
  const Var actual = layer(x, {.heads = 3, .rope_table = latent_rope_table(7, 4, 6)}, {});
  EXPECT_LT(relative_error(actual.value(), times(heads, layer.out).value()), 1e-5);
}

TEST(QkNorm, MatchesItsDefinition) {
  const Transformer model = perturbed(variants()["qk-norm"]);
  const auto& layer = std::get<PlainAttention>(model.blocks()[0].attention);
  const Var qkv = linear(stream(), layer.qkv);
  const Tensor table = rope_table(7, 6);
  const Var heads = three_heads([&](Index head) {
    const auto part = [&](Index third) { return slice(qkv, 2, (3 * third + head) * 6, 6); };
    const auto normed = [&](const Var& x, const Var& gain) {
      return rope(gain * x / sqrt(mean(x * x, -1) + constant({}, {1e-6F})), table);
    };
    return attend(times(normed(part(0), layer.q_gain), normed(part(1), layer.k_gain)), 6, part(2));
  });
  const Var actual = layer(stream(), {.heads = 3, .rope_table = table}, {});
  EXPECT_LT(relative_error(actual.value(), linear(heads, layer.out).value()), 1e-5);
}

TEST(LogitRows, ScaleOneHeadsLogitsAndNoOthers) {
  for (const TransformerConfig& config : {odd_config(), variants()["mla"]}) {
    const Transformer model = perturbed(config);
    const std::vector<float> before = peaks(model);
    for (const Parameter& parameter : model.parameters().all()) {
      for (const LogitRows& rows : parameter.logit_rows) {
        if (rows.peaks.address() != model.logit_peaks()[0].address()) continue;
        scale(parameter.value.slice(rows.first_row + rows.rows / 3, rows.rows / 3), std::pow(0.3F, rows.power));
      }
    }
    EXPECT_THAT(peaks(model), ElementsAre(before[0], testing::FloatNear(0.3F * before[1], 1e-5F), before[2]));
  }
  const Transformer normed(variants()["qk-norm"], 1);
  for (const Parameter& parameter : normed.parameters().all()) EXPECT_TRUE(parameter.logit_rows.empty());
}

TEST(LogitBounds, HoldForLargeWeightsOfAnySign) {
  for (const auto& [name, config] : variants()) {
    const Transformer model = perturbed(config);
    for (const Parameter& parameter : model.parameters().all()) scale(parameter.value, -7);
    for (const DType precision : {DType::f32, DType::bf16}) {
      EXPECT_THAT(peaks(model, batch_of(64), precision),
                  testing::Pointwise(testing::Le(), lab::attention_logit_bounds(model)[0]))
          << name;
    }
  }
}

// Every token is the direction u = (1, −1, 1, …), and every matrix has rank one and passes u on.
TEST(LogitBounds, AreReachedByAlignedWeights) {
  for (const char* name : {"mla", "qk-norm"}) {
    const Transformer model(variants()[name], 1);
    for (const Parameter& parameter : model.parameters().all()) {
      if (parameter.value.shape().rank() < 2) continue;
      const Index cols = parameter.view.cols;
      const bool reads_the_stream = cols == 18;
      for (Index i = 0; i < parameter.value.size(); ++i)
        parameter.value.span()[i] = reads_the_stream && i % 2 == 1 ? -2 : 2;
    }
    scale(named(model, "blocks.0.norm1.weight").value, 3);
    if (model.config().qk_norm) scale(named(model, "blocks.0.attn.k_norm.weight").value, 5);
    const double bound = lab::attention_logit_bounds(model)[0][1];
    EXPECT_NEAR(peaks(model)[1] / bound, 1, 1e-4) << name;
    if (model.config().qk_norm) {
      EXPECT_NEAR(bound, 5 * std::sqrt(6), 1e-6);
    }
  }
}

TEST(Mixture, MatchesEveryExpertMaskedByTheRoutersChoice) {
  const Transformer model = perturbed(variants()["experts"]);
  const auto weight = [&](const char* name) {
    return Var(named(model, fmt::format("blocks.0.mlp.{}.weight", name)).value);
  };
  const Vars plain{stream(), weight("router"), weight("up"), weight("down")};
  Var expected;
  differentiate(plain, [&] {
    const Var probabilities = softmax(times(plain[0], plain[1]), -1);
    const Tensor chosen = probabilities.value().clone().reshape({14, 5});
    for (Index token = 0; token < 14; ++token) {
      std::vector<float> sorted = chosen[token].values();
      std::ranges::sort(sorted);
      for (float& entry : chosen[token].span()) entry = entry >= sorted[3] ? 1 : 0;
    }
    const Var mask(chosen.reshape({2, 7, 5}));
    expected = plain[0];
    for (Index i = 0; i < 5; ++i) {
      const Var hidden = gelu(times(plain[0], reshape(slice(plain[2], 0, i, 1), {72, 18})));
      expected = expected + slice(probabilities * mask, 2, i, 1) *
                                times(hidden, reshape(slice(plain[3], 0, i, 1), {18, 72}));
    }
    return probe(expected) + 0.01F * 5 / 2 * sum(mean(mask, 1) * probabilities);
  });

  Vars leaves = model.parameters().leaves();
  const Var x = leaves.emplace_back(stream());
  RouterStatistics router;
  Var actual;
  differentiate(leaves, [&] {
    actual = std::get<Mixture>(model.blocks()[0].mlp)(x, x, DType::f32, &router);
    return probe(actual) + router.penalty;
  });
  EXPECT_LT(relative_error(actual.value(), expected.value()), 1e-5);
  const auto gradient = [&](const char* name) {
    return named(model, fmt::format("blocks.0.mlp.{}.weight", name)).gradient;
  };
  EXPECT_LT(relative_error({x.gradient(), gradient("router"), gradient("up"), gradient("down")},
                           copy_gradients(plain)),
            1e-5);
  EXPECT_EQ(std::reduce(router.loads.begin(), router.loads.end()), 2 * 14);
  EXPECT_EQ(named(model, "blocks.0.mlp.up.weight").view.shape(), Shape({5, 72, 18}));
}

TEST(Mixture, TheBalanceMovesTheRouterButNotTheReportedLoss) {
  const auto outcome = [](float balance) {
    TransformerConfig config = variants()["experts"];
    config.balance = balance;
    const Transformer model = perturbed(config);
    const double loss = lab::compute_gradients(model, batch_of(8), {});
    return std::pair(loss, named(model, "blocks.1.mlp.router.weight").gradient);
  };
  EXPECT_EQ(outcome(1).first, outcome(0).first);
  EXPECT_GT(relative_error(outcome(1).second, outcome(0).second), 0.1);
}

TEST(Mixture, AnIdleExpertGetsNoGradientAndANanRouterIsADivergence) {
  const Transformer model = perturbed(variants()["experts"]);
  lab::compute_gradients(model, batch_of(8), {});
  const Tensor& router = named(model, "blocks.0.mlp.router.weight").value;
  fill(router, 0);
  lab::compute_gradients(model, batch_of(8), {.accumulate = 2});
  const Tensor& gradient = named(model, "blocks.0.mlp.up.weight").gradient;
  EXPECT_THAT(gradient.slice(2, 3).values(), testing::Each(0));
  EXPECT_NE(gradient[1].values().front(), 0);

  fill(router, NAN);
  optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults("muon")));
  EXPECT_THAT([&] { lab::train_step(model, optimizer, batch_of(8), {}); },
              fails_with<Diverged>("blocks.0.mlp.router.weight"));
}

TEST(TiedHead, IsListedOnceUnderAdamWithTheSumOfBothGradients) {
  const Transformer tied = perturbed(variants()["tied"]), apart = perturbed(odd_config());
  named(apart, "head.weight").value.copy_from(named(apart, "embed.weight").value);
  for (const Transformer* model : {&tied, &apart})
    lab::compute_gradients(*model, batch_of(8), {.accumulate = 4});
  const Var sum = Var(named(apart, "embed.weight").gradient) + Var(named(apart, "head.weight").gradient);
  EXPECT_LT(relative_error(named(tied, "embed.weight").gradient, sum.value()), 1e-5);

  const optim::Optimizer optimizer(tied.parameters().all(), optim::routes(optim::defaults("muon")));
  std::vector<std::string> buffers;
  for (const auto& entry : optimizer.state()) {
    if (entry.first.starts_with("embed.") || entry.first.starts_with("head.weight"))
      buffers.push_back(entry.first);
  }
  EXPECT_THAT(buffers, ElementsAre("embed.weight.adam.mean", "embed.weight.adam.square"));
}

TEST(Classifier, HasABottleneckAndStartsAtVarianceOneOverFanIn) {
  const Classifier model({.features = 784, .classes = 10}, 7);
  std::vector<std::string> listed;
  Index count = 0;
  for (const Parameter& parameter : model.parameters().all()) {
    count += parameter.value.size();
    if (parameter.role == Role::bias) continue;
    listed.push_back(fmt::format("{} {} {}", parameter.name, parameter.value.shape(), name_of(parameter.role)));
    const Var weight(parameter.value);
    EXPECT_NEAR(mean(weight * weight).value().item() * parameter.view.cols, 1, 0.12) << parameter.name;
  }
  EXPECT_THAT(listed, ElementsAre("layers.0.weight [128, 784] input", "layers.1.weight [128, 128] hidden",
                                  "layers.2.weight [32, 128] hidden", "layers.3.weight [128, 32] hidden",
                                  "layers.4.weight [128, 128] hidden", "head.weight [10, 128] head"));
  EXPECT_EQ(model.config().parameter_count(), count);
}

TEST(Classifier, CountsItsParametersAtAnyDepth) {
  for (Index layers = 3; layers <= 8; ++layers) {
    const Classifier model({.features = 5, .classes = 3, .layers = layers, .width = 7}, 1);
    Index count = 0;
    for (const Parameter& parameter : model.parameters().all()) count += parameter.value.size();
    EXPECT_EQ(model.config().parameter_count(), count) << layers;
  }
}

TEST(Classifier, GradientsMatchFiniteDifferences) {
  const Classifier model({.features = 5, .classes = 3, .layers = 4, .width = 7, .bottleneck = 3}, 7);
  // Biases far to either side keep every ReLU away from its kink.
  for (const Parameter& parameter : model.parameters().all()) {
    scale(parameter.value, 0.3F);
    if (parameter.role != Role::bias) continue;
    for (Index i = 0; i < parameter.value.size(); ++i) parameter.value.span()[i] = i % 2 == 0 ? 2 : -2;
  }
  const auto loss = [&] {
    return cross_entropy(model.logits(Random(1).normal({2, 5})), Tensor::of_ids({2}, {1, 2}));
  };
  EXPECT_LT(check_gradients(model.parameters().leaves(), loss, {.step = 0.05F}).error, 5e-3);
}

}  // namespace
}  // namespace gyre::test
