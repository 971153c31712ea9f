#include "lab/learner.hpp"

#include "lab/bench/product_count.hpp"
#include "optim/recipes.hpp"
#include "tests/models/fixtures.hpp"

namespace gyre::test {
namespace {

using lab::Batch;
using lab::Sharding;

/// The gradients, then the loss.
Tensors outcome(const Transformer& model, double loss) {
  Tensors all = copy_gradients(model.parameters().leaves());
  all.push_back(Tensor::full({}, loss));
  return all;
}

struct Learner {
  Transformer model{odd_config(Positions::rope, 0.1F), 7};
  optim::Optimizer optimizer{model.parameters().all(), optim::routes(optim::defaults("muon"))};

  double step(const Batch& batch = batch_of(8), DType precision = DType::f32) {
    const Random stream = Random(5).fork(optimizer.steps_taken());
    return lab::train_step(model, optimizer, batch,
                           {.precision = precision, .accumulate = 4, .dropout = stream});
  }

  /// Copies of the weights and of the optimizer's buffers.
  Tensors state() const {
    Tensors all;
    for (const Parameter& parameter : model.parameters().all()) all.push_back(parameter.value.clone());
    for (const auto& buffer : optimizer.state()) all.push_back(buffer.second.clone());
    return all;
  }
};

TEST(Sharding, CoversTheBatchWithAtLeastTheShardsAskedFor) {
  for (const Index sequences : {1, 7, 32}) {
    const Tensor batch = Tensor::zeros({sequences, 1});
    for (const Index positions : {1, 96, 5000}) {
      for (const Index least : {1, 3, 5, 100}) {
        const Sharding sharding =
            Sharding::of({.sequences = sequences, .positions = positions, .least_shards = least});
        EXPECT_GE(sharding.count(), std::min(least, sequences));
        Index covered = 0;
        for (Index shard = 0; shard < sharding.count(); ++shard) {
          EXPECT_EQ(sharding.part(batch, shard).span().data(), batch[covered].span().data());
          covered += sharding.part(batch, shard).size(0);
        }
        EXPECT_EQ(covered, sequences);
      }
    }
  }
}

TEST(Learner, Int8TakesAllThreeProductsOfEachHiddenMatrixAndNoOthers) {
  const TransformerConfig config = odd_config(Positions::rope);
  const Transformer model = perturbed(config);
  const auto gradients_in = [&](DType precision) {
    return outcome(model, lab::compute_gradients(model, batch_of(1), {.precision = precision}));
  };
  const auto counted = [&](DType precision) { return lab::count_products([&] { gradients_in(precision); }); };
  const double hidden = 6.0 * 12 * config.width * config.width * config.layers * batch_of(1).targets.size();
  auto int8 = counted(DType::i8);
  EXPECT_EQ(int8[DType::i8], hidden);
  EXPECT_EQ(int8[DType::bf16], counted(DType::bf16)[DType::bf16] - hidden);

  const Tensors exact = gradients_in(DType::f32), rounded = gradients_in(DType::i8);
  for (std::size_t i = 0; i < exact.size(); ++i) EXPECT_LT(relative_error(rounded[i], exact[i]), 0.1) << i;
  EXPECT_THAT([] { Tensor::empty({1}, DType::i8); }, fails_with("no tensor holds it"));
}

TEST(Learner, AccumulationChangesNeitherGradientsNorDropoutMasks) {
  const Transformer model = perturbed(odd_config(Positions::learned, 0.3F));
  const auto in_shards = [&](Index shards) {
    return outcome(model, lab::compute_gradients(model, batch_of(8), {.accumulate = shards}));
  };
  ASSERT_EQ(Sharding::of({.sequences = 8, .positions = 7}).count(), 1);
  const Tensors whole = in_shards(1);
  for (const Index shards : {2, 4, 8}) EXPECT_LT(relative_error(in_shards(shards), whole), 1e-5) << shards;
}

TEST(Learner, WatchesEachHeadsPeakLogitOverTheWholeBatch) {
  const Transformer model = perturbed(odd_config());
  lab::compute_gradients(model, batch_of(8), {});
  EXPECT_THAT(model.logit_peaks().values(), testing::Each(0));

  lab::compute_gradients(model, batch_of(8), {.accumulate = 3, .watch_logits = true});
  std::vector<AttentionStatistics> blocks;
  model.logits(batch_of(8).inputs, {.statistics = &blocks});
  for (Index block = 0; block < 2; ++block) {
    for (Index head = 0; head < 3; ++head) {
      float peak = -INFINITY;
      for (Index i = 0; i < 8; ++i) peak = std::max(peak, std::ranges::max(blocks[block].peak[i][head].span()));
      EXPECT_NEAR(model.logit_peaks()[block][head].item(), peak, 1e-5);
    }
  }
}

TEST(Learner, QkClipBringsOnlyTheOffendingHeadToItsLimit) {
  const Transformer model = perturbed(odd_config());
  const auto first_blocks_peaks = [&] {
    lab::compute_gradients(model, batch_of(8), {.watch_logits = true});
    return model.logit_peaks()[0].values();
  };
  const std::vector<float> expected = first_blocks_peaks();
  std::vector<float> sorted = expected;
  std::ranges::sort(sorted);
  optim::Settings settings = optim::defaults("muonclip");
  settings.lr = settings.adam_lr = 0;
  settings.qk_clip = (sorted[1] + sorted[2]) / 2;
  optim::Optimizer optimizer(model.parameters().all(), optim::routes(settings));
  model.logit_peaks().copy_from(Tensor::zeros(model.logit_peaks().shape()));
  lab::train_step(model, optimizer, batch_of(8), {});

  const std::vector<float> clipped = first_blocks_peaks();
  for (int head = 0; head < 3; ++head) {
    if (expected[head] < settings.qk_clip) {
      EXPECT_EQ(clipped[head], expected[head]);
    } else {
      EXPECT_NEAR(clipped[head] / settings.qk_clip, 1, 1e-5);
    }
  }
}

TEST(Learner, AWeightCountsItsTargetThatOften) {
  const Transformer model = perturbed(odd_config());
  Batch weighted = batch_of(3);
  weighted.weights = Tensor::full({3, 7}, 1);
  weighted.weights[0].copy_from(Tensor::full({7}, 2));
  weighted.weights[2].copy_from(Tensor::full({7}, 0));
  const Batch repeated = batch_of(3);
  repeated.inputs[2].copy_from(repeated.inputs[0]);
  repeated.targets[2].copy_from(repeated.targets[0]);
  const Tensors expected = outcome(model, lab::compute_gradients(model, repeated, {}));
  EXPECT_LT(
      relative_error(outcome(model, lab::compute_gradients(model, weighted, {.accumulate = 3})), expected),
      1e-5);
}

TEST(Learner, TwentyStepsLearnAndGiveTheSameBitsOnAnyThreadCount) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const auto train = [&](int threads) {
      const UseThreads use(threads);
      Learner learner;
      std::vector<float> losses(20);
      for (float& loss : losses) loss = learner.step(batch_of(8), precision);
      EXPECT_LT(losses.back(), losses.front() - 0.1);
      Tensors all = learner.state();
      all.push_back(Tensor::of({20}, losses));
      return all;
    };
    const Tensors expected = train(1);
    for (const int threads : {2, 3, 7}) EXPECT_TRUE(same_bits(train(threads), expected)) << threads;
  }
}

TEST(Learner, AsksTheSystemForNoBlockAfterTheFirstSteps) {
  const UseThreads use(1);
  for (const DType precision : {DType::f32, DType::bf16}) {
    Learner learner;
    const Batch batch = batch_of(9);
    for (int step = 0; step < 2; ++step) learner.step(batch, precision);
    const Index before = system_allocation_count();
    for (int step = 0; step < 3; ++step) learner.step(batch, precision);
    EXPECT_EQ(system_allocation_count(), before);
  }
}

TEST(Learner, ANonFiniteLossNamesTheStepAndTheTensorAndChangesNothing) {
  Learner learner;
  learner.step();
  learner.step();
  std::get<Expert>(learner.model.blocks()[1].mlp).up.weight.value().span()[3] = std::nanf("");
  const Tensors before = learner.state();
  EXPECT_THAT([&] { learner.step(); },
              fails_with<Diverged>("step 3: the loss is not finite: weight blocks.1.mlp.up.weight"));
  EXPECT_TRUE(same_bits(learner.state(), before));
  EXPECT_EQ(learner.optimizer.steps_taken(), 2);
}

TEST(Learner, RefusesABadBatchAndChangesNothing) {
  const UseThreads use(3);
  Learner learner;
  const Tensors before = learner.state();
  for (const std::int32_t id : {11, -1}) {
    for (const auto member : {&Batch::inputs, &Batch::targets}) {
      const Batch batch = batch_of(8);
      (batch.*member)[3].span<std::int32_t>()[2] = id;
      EXPECT_THAT([&] { learner.step(batch); }, fails_with("is outside [0, 11)"));
    }
  }
  const Tensor tokens = random_tokens(2, 7);
  EXPECT_THAT([&] { learner.step(batch_of(0)); }, fails_with("a batch needs a token"));
  EXPECT_THAT([&] { learner.step({tokens, random_tokens(3, 7)}); }, fails_with("targets [3, 7] do not fit"));
  EXPECT_THAT([&] { learner.step({tokens, tokens, Tensor::zeros({2, 7})}); }, fails_with("more than 0"));
  EXPECT_TRUE(same_bits(learner.state(), before));
}

}  // namespace
}  // namespace gyre::test
