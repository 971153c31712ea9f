#include <map>

#include "autograd/gradient_check.hpp"
#include "tests/models/fixtures.hpp"

namespace gyre::test {
namespace {

constexpr std::array both_positions = {Positions::rope, Positions::learned};

TEST(Transformer, TheReferenceModelHasItsPublishedSize) {
  for (const Positions positions : both_positions) {
    const Transformer model({.vocabulary = 36, .positions = positions}, 7);
    Index all = 0, hidden = 0;
    for (const Parameter& parameter : model.parameters().all()) {
      all += parameter.value.size();
      if (parameter.role == Role::hidden) hidden += parameter.value.size();
    }
    EXPECT_EQ(all, 802'596 + (positions == Positions::learned ? 128 * 128 : 0));
    EXPECT_EQ(hidden, 786'432);
    EXPECT_EQ(model.config().parameter_count(), all);
  }
}

TEST(Transformer, NamesItsTensorsAsCheckpointsDo) {
  const Transformer model({.vocabulary = 5, .layers = 1, .heads = 2, .width = 8}, 7);
  std::vector<std::string> listed;
  for (const Parameter& parameter : model.parameters().all()) {
    listed.push_back(fmt::format("{} {} {}", parameter.name, parameter.value.shape(), name_of(parameter.role)));
  }
  const std::vector<std::string> expected = {
      "embed.weight [5, 8] embedding",
      "blocks.0.norm1.weight [8] gain",
      "blocks.0.norm1.bias [8] bias",
      "blocks.0.attn.qkv.weight [24, 8] hidden",
      "blocks.0.attn.qkv.bias [24] bias",
      "blocks.0.attn.out.weight [8, 8] hidden",
      "blocks.0.attn.out.bias [8] bias",
      "blocks.0.norm2.weight [8] gain",
      "blocks.0.norm2.bias [8] bias",
      "blocks.0.mlp.up.weight [32, 8] hidden",
      "blocks.0.mlp.up.bias [32] bias",
      "blocks.0.mlp.down.weight [8, 32] hidden",
      "blocks.0.mlp.down.bias [8] bias",
      "norm.weight [8] gain",
      "norm.bias [8] bias",
      "head.weight [5, 8] head",
      "head.bias [5] bias",
  };
  EXPECT_EQ(listed, expected);
  EXPECT_EQ(named(model, "blocks.0.attn.qkv.weight").per_head().shape(), Shape({6, 4, 8}));
  EXPECT_EQ(named(model, "blocks.0.attn.qkv.weight").per_projection().shape(), Shape({3, 8, 8}));
}

TEST(Transformer, InitialWeightsFollowFromTheSeedAndTheName) {
  const auto up = [](Positions positions, std::uint64_t seed, int block) {
    return named(Transformer(odd_config(positions), seed), fmt::format("blocks.{}.mlp.up.weight", block)).value;
  };
  const Var weight(up(Positions::rope, 7, 1));
  EXPECT_TRUE(same_bits(weight.value(), up(Positions::learned, 7, 1)));
  EXPECT_FALSE(same_bits(weight.value(), up(Positions::rope, 8, 1)));
  EXPECT_FALSE(same_bits(weight.value(), up(Positions::rope, 7, 0)));
  EXPECT_NEAR(sqrt(mean(weight * weight)).value().item(), 0.02, 0.002);
}

TEST(Transformer, GradientsMatchFiniteDifferences) {
  for (const TransformerConfig& config : {odd_config(), odd_config(Positions::learned, 0.2F)}) {
    const Transformer model = perturbed(config);
    const auto loss = [&] {
      return cross_entropy(model.logits(random_tokens(2, 5), {.dropout = Random(3)}), random_tokens(2, 5, 1));
    };
    const GradientMismatch worst = check_gradients(model.parameters().leaves(), loss, {.elements_per_leaf = 6});
    EXPECT_LT(worst.error, 2e-3) << model.parameters().all()[worst.leaf].name;
  }
}

TEST(Transformer, Bf16StaysNearF32) {
  const Transformer model = perturbed(odd_config());
  const auto outcome = [&](DType precision) {
    const auto logits = [&] { return model.logits(random_tokens(3, 7), {.precision = precision}); };
    differentiate(model.parameters().leaves(), [&] { return cross_entropy(logits(), random_tokens(3, 7, 1)); });
    Tensors all = copy_gradients(model.parameters().leaves());
    all.push_back(logits().value());
    EXPECT_EQ(all.back().dtype(), DType::f32);
    return all;
  };
  const double error = relative_error(outcome(DType::bf16), outcome(DType::f32));
  EXPECT_GT(error, 1e-4);
  EXPECT_LT(error, 0.05);
}

TEST(Transformer, ACacheGivesTheLogitsOfTheWholeForwardPass) {
  const Tensor tokens = random_tokens(2, 7);
  for (const Positions positions : both_positions) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      const Transformer model = perturbed(odd_config(positions));
      const Var whole = model.logits(tokens, {.precision = precision});
      std::vector<KeyValueCache> cache = model.new_cache(2, precision);
      const ForwardOptions options{.precision = precision, .cache = &cache};
      Index first = 0;
      for (const Index count : {3, 1, 2, 1}) {
        const Var part = model.logits(columns(tokens, first, count), options);
        EXPECT_LT(relative_error(part.value(), slice(whole, 1, first, count).value()),
                  precision == DType::f32 ? 1e-5 : 2e-2);
        first += count;
      }
      EXPECT_THAT([&] { model.logits(columns(tokens, 0, 1), options); }, fails_with("8 positions exceed"));
    }
  }
}

TEST(Transformer, OnlyRopeRunsPastTheContext) {
  const Tensor tokens = random_tokens(2, 12);
  const Transformer model = perturbed(odd_config());
  EXPECT_LT(
      relative_error(slice(model.logits(tokens), 1, 0, 7).value(), model.logits(columns(tokens, 0, 7)).value()),
      1e-5);
  EXPECT_THAT([&] { Transformer(odd_config(Positions::learned), 1).logits(tokens); },
              fails_with("12 positions exceed the context of 7"));
}

TEST(Transformer, OneBlockSeesTheOrderOfEarlierTokens) {
  for (const Positions positions : both_positions) {
    TransformerConfig config = odd_config(positions);
    config.layers = 1;
    const Tensor logits = perturbed(config).logits(Tensor::of_ids({2, 3}, {1, 2, 3, 2, 1, 3})).value();
    EXPECT_GT(relative_error(logits[0][2], logits[1][2]), 1e-2);
  }
}

TEST(Transformer, DropoutNeedsAStreamAndFollowsIt) {
  const Tensor tokens = random_tokens(2, 7);
  const Transformer model = perturbed(odd_config(Positions::rope, 0.3F));
  const auto with_stream = [&](int seed) { return model.logits(tokens, {.dropout = Random(seed)}).value(); };
  EXPECT_TRUE(same_bits(model.logits(tokens).value(), perturbed(odd_config()).logits(tokens).value()));
  EXPECT_TRUE(same_bits(with_stream(1), with_stream(1)));
  EXPECT_GT(relative_error(with_stream(1), with_stream(2)), 0.1);
}

TEST(Transformer, ReportsEachBlocksAttention) {
  std::vector<AttentionStatistics> statistics;
  Transformer(odd_config(), 1).logits(random_tokens(2, 7), {.statistics = &statistics});
  ASSERT_EQ(statistics.size(), 2);
  for (const AttentionStatistics& block : statistics) {
    EXPECT_EQ(block.peak.shape(), Shape({2, 3, 7}));
    EXPECT_NEAR(block.entropy[1][2][6].item(), std::log(7), 1e-3);  // Small weights attend evenly.
  }
}

TEST(Transformer, RefusesImpossibleSizesAndEstimatesHugeOnes) {
  const std::map<std::string, TransformerConfig> refusals = {
      {"vocabulary must be from 1", {}},
      {"layers must be from 1", {.vocabulary = 5, .layers = -1}},
      {"heads must be from 1", {.vocabulary = 5, .heads = 0}},
      {"width must be from 1 to 2147483647", {.vocabulary = 5, .width = Index{1} << 32}},
      {"context must be from 1", {.vocabulary = 5, .context = 0}},
      {"width 128 does not split into 3 heads", {.vocabulary = 5, .heads = 3}},
      {"RoPE needs an even head size", {.vocabulary = 5, .width = 12}},
      {"dropout must be in [0, 1)", {.vocabulary = 5, .dropout = 1}},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { return Transformer(refusal.second, 1); }, fails_with(refusal.first.c_str()));
  }
  const TransformerConfig huge{.vocabulary = 5, .layers = 1 << 30, .width = 1 << 30};
  EXPECT_NEAR(huge.parameter_count() / 0x1p90, 12, 1e-6);
  EXPECT_GT(huge.bytes_per_token(DType::bf16, Passes::forward_and_backward), 0x1p64);
}

TEST(ParameterSet, SharesItsMemoryWithTheLeavesAndRefusesMisfits) {
  ParameterSet parameters(Random(1));
  const Var bank =
      parameters.add("bank", Role::hidden, Tensor::full({2, 3, 4}, 5), MatrixView::expert_bank({2, 3, 4}));
  const PackedWeights packed = parameters.pack(DType::f32, Passes::forward);
  differentiate(parameters.leaves(), [&] { return sum(bank * bank); });
  EXPECT_THAT(parameters.all()[0].gradient.values(), testing::Each(10));

  const Tensor matrix = Tensor::zeros({8, 4});
  EXPECT_THAT([&] { parameters.add("bank", Role::hidden, matrix); }, fails_with("bank is added twice"));
  EXPECT_THAT([&] { parameters.add("w", Role::hidden, matrix, MatrixView{1, 4, 4}); },
              fails_with("does not cover"));
  EXPECT_THAT([&] { parameters.add("w", Role::hidden, matrix, {}, 3); }, fails_with("into 3 heads"));
  EXPECT_THAT([&] { parameters.add("w", Role::bias, Tensor::zeros({4}, DType::bf16)); }, fails_with("f32"));
}

}  // namespace
}  // namespace gyre::test
