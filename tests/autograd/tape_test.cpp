#include <functional>
#include <future>

#include "autograd/arithmetic.hpp"
#include "autograd/gradient_check.hpp"
#include "tests/autograd/fixtures.hpp"

namespace gyre::test {
namespace {

using testing::Each;
using testing::ElementsAre;

/// The identity, which calls `inspect` on its gradient before it passes that on.
Var tap(const Var& x, const std::function<void(const Tensor&)>& inspect) {
  return record(x.value(), {x}, [x, inspect](Tensor dy) {
    inspect(dy);
    add_gradient(x, std::move(dy));
  });
}

/// x², with a backward that is right if `factor` is 2.
Var square(const Var& x, float factor) {
  using kernels::MapOp;
  return record(compute({MapOp::multiply, x.value(), x.value()}), {x}, [x, factor](const Tensor& dy) {
    add_gradient(x, compute({MapOp::multiply, dy, x.value(), factor}));
  });
}

TEST(Tape, ReplacesGradientsInPlace) {
  const Vars v = {constant({2}, {1, 2}), constant({2}, {3, 5})};
  const Tensor first = v[0].gradient(), second = v[1].gradient();
  EXPECT_EQ(differentiate(v, [&] { return sum(v[0] * v[1]); }), 13);
  EXPECT_THAT(first.values(), ElementsAre(3, 5));
  EXPECT_THAT(second.values(), ElementsAre(1, 2));

  const auto with_a_dead_end = [&] {
    exp(v[1]);
    return sum(v[0] * v[0]);
  };
  EXPECT_EQ(differentiate(v, with_a_dead_end), 5);
  EXPECT_THAT(first.values(), ElementsAre(2, 4));
  EXPECT_THAT(second.values(), Each(0));
}

TEST(Tape, TakesALeafOrAConstantAsTheLoss) {
  const Vars v = {constant({}, {4})};
  EXPECT_EQ(differentiate(v, [&] { return v[0]; }), 4);
  EXPECT_EQ(v[0].gradient().item(), 1);
  EXPECT_EQ(differentiate(v, [] { return constant({}, {3}); }), 3);
  EXPECT_EQ(v[0].gradient().item(), 0);
}

TEST(Tape, TracksNothingOutsideALoss) {
  const Vars v = random_leaves({{3}});
  Var kept;
  differentiate(v, [&] {
    kept = exp(v[0]);
    EXPECT_TRUE(kept.tracked());
    EXPECT_FALSE(exp(Var(v[0].value())).tracked());
    return sum(kept);
  });
  EXPECT_FALSE((kept + v[0]).tracked());
}

TEST(Tape, FreesWhatAnOpSavedOnceItsBackwardHasRun) {
  const Vars v = random_leaves({{3}});
  Tensor saved;
  bool is_still_held = true;
  differentiate(v, [&] {
    const Var y = exp(tap(v[0], [&](const Tensor&) { is_still_held = saved.is_shared(); }));
    saved = y.value();
    return sum(y);
  });
  EXPECT_FALSE(is_still_held);
}

TEST(Tape, OneTensorCarriesTheResidualStreamsGradient) {
  const Vars v = random_leaves({{3, 4}, {4}, {4}, {4, 4}});
  std::vector<const std::byte*> addresses;
  const auto note = [&](const Tensor& dy) { addresses.push_back(dy.bytes().data()); };
  differentiate(v, [&] {
    Var x = tap(v[0], note);
    x = tap(linear(layer_norm(x, {v[1], v[2]}, DType::bf16), {v[3]}, {.residual = x}), note);
    x = tap(gelu_mlp(layer_norm(x, {v[1], v[2]}), {v[3]}, {v[3]}, {.residual = x}), note);
    return probe(x);
  });
  ASSERT_EQ(addresses.size(), 3);
  EXPECT_THAT(addresses, Each(addresses[0]));
}

TEST(Tape, RefusesMisuseAndRecovers) {
  const UseThreads use(2);
  const Vars v = random_leaves({{3}, {3}});
  const auto loss = [&] { return sum(v[0]); };
  const auto refusal_of = [&](const std::function<Var()>& wrong) {
    return [&v, wrong] { differentiate(v, wrong); };
  };
  EXPECT_THAT(refusal_of([&] { return v[0]; }), fails_with("must be a scalar, got [3]"));
  EXPECT_THAT([&] { differentiate(Vars{v[0], v[1], v[0]}, loss); }, fails_with("leaf 2 is listed twice"));
  EXPECT_THAT(refusal_of([&] { return Var(Tensor::full({}, differentiate(v, loss))); }),
              fails_with("inside a loss"));

  const auto misshapen = [&] {
    return sum(record(v[0].value(), {v[0]}, [&](const Tensor&) { add_gradient(v[0], Tensor::zeros({4})); }));
  };
  EXPECT_THAT(refusal_of(misshapen), fails_with("a gradient of [4] does not fit"));
  const auto unrecorded = [&] {
    return sum(v[1] * record(v[0].value(), {v[0]}, [&](const Tensor& dy) { add_gradient(v[1], dy); }));
  };
  EXPECT_THAT(refusal_of(unrecorded), fails_with("leaf 1, which its op did not record"));
  const auto on_another_thread = [&] { return std::async(std::launch::async, loss).get(); };
  EXPECT_THAT(refusal_of(on_another_thread), fails_with("outside the thread"));

  differentiate(v, loss);
  EXPECT_THAT(v[0].gradient().values(), Each(1));
}

/// Shards of unequal size and make-up: all use a tied layer, every third a norm, and none the last leaf.
class Shards : public testing::Test {
 protected:
  static constexpr Index shards = 13;

  Var loss(Index shard) const {
    Var x(Random(shard).normal({1 + shard % 4 * 9, 8}));
    if (shard % 3 == 1) x = layer_norm(x, {leaves[2], leaves[3]});
    return probe(linear(tanh(linear(x, {leaves[0], leaves[1]})), {leaves[0], leaves[1]}));
  }

  /// The gradients, then the loss.
  Tensors run(int threads, Index count = shards) const {
    const UseThreads use(threads);
    const double total = differentiate(leaves, count, [&](Index shard) { return loss(shard); });
    Tensors all = copy_gradients(leaves);
    all.push_back(Tensor::full({}, total));
    return all;
  }

  const Vars leaves = random_leaves({{8, 8}, {8}, {8}, {8}, {2}});
};

TEST_F(Shards, SumToTheGradientOfTheWholeLoss) {
  const double total = differentiate(leaves, [&] {
    Var whole = loss(0);
    for (Index shard = 1; shard < shards; ++shard) whole = whole + loss(shard);
    return whole;
  });
  Tensors expected = copy_gradients(leaves);
  expected.push_back(Tensor::full({}, total));
  EXPECT_LT(relative_error(run(3), expected), 1e-5);
  for (const Tensor& of_no_shards : run(3, 0)) EXPECT_THAT(of_no_shards.values(), Each(0));
}

TEST_F(Shards, GiveTheSameBitsOnAnyThreadCount) {
  for (const Index count : {Index{2}, shards}) {
    const Tensors expected = run(1, count);
    for (int repeat = 0; repeat < 5; ++repeat) {
      for (const int threads : {2, 3, 7}) EXPECT_TRUE(same_bits(run(threads, count), expected)) << threads;
    }
  }
}

TEST_F(Shards, AFailureInEitherPassReachesTheCallerAndBlocksNoOne) {
  const Tensors expected = run(1);
  for (const int threads : {1, 2, 7}) {
    const UseThreads use(threads);
    for (const Index failing : {Index{0}, Index{5}, shards - 1}) {
      const auto in_forward = [&](Index shard) {
        const Var result = loss(shard);
        require(shard != failing, "forward failed");
        return sum(result);
      };
      const auto in_backward = [&](Index shard) {
        const Var early = tap(leaves[1], [=](const Tensor&) { require(shard != failing, "backward failed"); });
        return sum(early) + loss(shard);
      };
      EXPECT_THAT([&] { differentiate(leaves, shards, in_forward); }, fails_with("forward failed"));
      EXPECT_THAT([&] { differentiate(leaves, shards, in_backward); }, fails_with("backward failed"));
    }
    EXPECT_TRUE(same_bits(run(threads), expected));
  }
}

TEST_F(Shards, TheNextGetsAFinishedGradientBeforeTheBackwardEnds) {
  const UseThreads use(2);
  const Var& leaf = leaves[4];
  std::promise<void> second_has_written;
  differentiate(leaves, 2, [&](Index shard) {
    EXPECT_FALSE(can_finish_gradient(Var(leaf.value())));
    return sum(record(leaf.value(), {leaf}, [&, shard](const Tensor& dy) {
      add_gradient(leaf, dy);
      if (shard == 1) return second_has_written.set_value();
      finish_gradient(leaf);
      EXPECT_EQ(second_has_written.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
    }));
  });
  EXPECT_THAT(leaf.gradient().values(), Each(2));
}

TEST_F(Shards, OneLeftOverGetsAllTheThreads) {
  const UseThreads use(3);
  for_each_shard(Device::cpu, 4, [](Index shard) { EXPECT_EQ(available_threads(), shard == 3 ? 3 : 1); });
}

TEST_F(Shards, TooFewOfThemLeaveTheThreadsToTheKernels) {
  const UseThreads use(3);
  for_each_shard(Device::cpu, 2, [](Index) { EXPECT_EQ(available_threads(), 3); });
  for_each_shard(Device::cpu, 3, [](Index) { EXPECT_EQ(available_threads(), 1); });
  EXPECT_EQ(concurrent_shards(Device::cpu, 2), 1);
  EXPECT_EQ(concurrent_shards(Device::cpu, 20), 3);
  const UseThreads many(64);
  EXPECT_EQ(concurrent_shards(Device::cpu, 7), 1);
  EXPECT_EQ(concurrent_shards(Device::cpu, 8), 8);
}

TEST(GradientCheck, FindsAWrongBackwardAndRestoresTheLeaves) {
  const Vars v = random_leaves({{3}, {40}});
  const Tensor before = v[1].value().clone();
  const auto check = [&](float factor) {
    return check_gradients(v, [&] { return probe(v[0]) + probe(square(v[1], factor)); },
                           {.elements_per_leaf = 20});
  };
  EXPECT_LT(check(2).error, 1e-3);
  const GradientMismatch one_percent_off = check(2.02F);
  EXPECT_GT(one_percent_off.error, 3e-3);
  EXPECT_EQ(one_percent_off.leaf, 1);
  EXPECT_NEAR(one_percent_off.analytic / one_percent_off.numeric, 1.01, 1e-3);
  EXPECT_EQ(check(0).error, 1);
  EXPECT_EQ(check(std::nanf("")).error, std::numeric_limits<double>::infinity());
  EXPECT_TRUE(same_bits(v[1].value(), before));
}

}  // namespace
}  // namespace gyre::test
