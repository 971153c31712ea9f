// Whole steps of a tiny model on a GPU.

#include "autograd/gradient_check.hpp"
#include "autograd/tape.hpp"
#include "kernels/cuda/queue.hpp"
#include "lab/data/random_batch.hpp"
#include "lab/tools/parity.hpp"
#include "optim/recipes.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

using kernels::cuda::traffic;

constexpr TransformerConfig tiny_model{.vocabulary = 11,
                                       .layers = 1,
                                       .heads = 2,
                                       .width = 16,
                                       .context = 7,
                                       .positions = Positions::learned,
                                       .dropout = 0.1F};

struct Learner {
  Learner(Device device, const std::string& name, DType precision, float clip = 0)
      : precision(precision),
        model(tiny_model, 0, device),
        optimizer(model.parameters().all(), optim::routes(optim::defaults(name)), {precision, clip}) {
    optimizer.project();
  }

  /// Rates, seeds and tokens change from step to step.
  lab::Step next_step() const {
    const Index step = optimizer.steps_taken();
    return {lab::random_batch(tiny_model, 3, Random(step)),
            {precision, 1, Random(step), optimizer.reads_logits()},
            1.F / (1 + step)};
  }

  std::vector<double> train(Index steps) {
    return lab::train_steps(model, optimizer, steps, [&](Index) { return next_step(); });
  }

  /// Weights, and then the optimizer's state.
  std::vector<float> numbers() const {
    std::vector<float> all;
    const auto add = [&](const Tensor& tensor) { std::ranges::copy(tensor.values(), std::back_inserter(all)); };
    for (const Parameter& parameter : model.parameters().all()) add(parameter.value);
    for (const auto& entry : optimizer.state()) add(entry.second);
    return all;
  }

  DType precision;
  Transformer model;
  optim::Optimizer optimizer;
};

class CudaTraining : public Cuda {};
class EachOptimizer : public Cuda, public testing::WithParamInterface<std::string> {};
class EachPrecision : public Cuda, public testing::WithParamInterface<DType> {};

INSTANTIATE_TEST_SUITE_P(Cuda, EachOptimizer, testing::ValuesIn(optim::optimizer_names()),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Cuda, EachPrecision, testing::Values(DType::f32, DType::bf16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(EachPrecision, GradientsAndEveryOptimizersStepsMatchTheReference) {
  on_each_card([] {
    const auto findings = lab::compare_training({&kernels::on(Device::cuda)}, {GetParam()}, 2);
    EXPECT_GT(findings.size(), 2 * optim::optimizer_names().size());
    for (const auto& finding : findings) EXPECT_LE(finding.error, finding.tolerance) << finding.worst_case;
  });
}

TEST_P(EachOptimizer, ReplayInAnyOrderHasTheBitsOfSingleLaunches) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    Learner direct(Device::cuda, GetParam(), precision, 0.5F);
    const Index graphs = traffic().graph_launches;
    std::vector<double> losses;
    for (int i = 0; i < 3; ++i) {
      const lab::Step step = direct.next_step();
      losses.push_back(lab::compute_gradients(direct.model, step.batch, step.options));
      direct.optimizer.queue_step(step.schedule_factor);
    }
    ASSERT_EQ(traffic().graph_launches, graphs);
    in_each_order([&] {
      Learner replayed(Device::cuda, GetParam(), precision, 0.5F);
      EXPECT_EQ(replayed.train(3), losses);
      EXPECT_EQ(replayed.numbers(), direct.numbers());
    });
  }
}

TEST_P(EachOptimizer, AStepIsOneGraphThatAllocatesNothingAndWaitsForNothing) {
  if (GetParam() == "sso") GTEST_SKIP() << "its search reads each trial on the host";
  Learner learner(Device::cuda, GetParam(), DType::bf16, 0.5F);
  learner.train(2);  // Muown's first step also measures its rows.
  const Index allocations = gpu_pool::allocation_count();
  const kernels::cuda::Traffic before = traffic();
  constexpr Index steps = 3;
  learner.train(steps);
  EXPECT_EQ(gpu_pool::allocation_count(), allocations);
  EXPECT_EQ(traffic().graphs_built, before.graphs_built);
  EXPECT_EQ(traffic().graph_launches, before.graph_launches + steps);
  EXPECT_EQ(traffic().single_launches, before.single_launches);
  EXPECT_EQ(traffic().copies_to_host, before.copies_to_host + 2) << "the losses and the verdict, at the end";
  EXPECT_LT(traffic().nodes_updated - before.nodes_updated, steps * traffic().nodes / 2);
  EXPECT_LT(traffic().depth, traffic().nodes);
}

TEST_F(CudaTraining, EverySizeMayBeOne) {
  for (const Index one_size : {0, 1, 2}) {
    const auto size = [&](Index which) -> Index { return which == one_size ? 1 : 5; };
    const TransformerConfig config{size(0), 1, 1, size(1), size(2), Positions::learned};
    const lab::Batch batch = lab::random_batch(config, 1, Random());
    const Transformer on_gpu(config, 0, Device::cuda), on_cpu(config, 0);
    EXPECT_NEAR(lab::compute_gradients(on_gpu, batch, {}), lab::compute_gradients(on_cpu, batch, {}), 1e-5);
  }
}

TEST_F(CudaTraining, SimpleOpsPassTheGradientCheck) {
  const auto leaf = [](const Shape& shape) { return Var(Random(shape.rank()).normal(shape).to(Device::cuda)); };
  const Var x = leaf({2, 3, 4}), row = leaf({4}), square = leaf({4, 4});
  const std::vector<Var> leaves{x, row, square};
  const auto loss = [&] {
    const Var joined = concatenate(slice(x * row, 1, 1, 2), tanh(x), 1);
    const Var polar = newton_schulz(joined, std::vector<kernels::Quintic>{{1.5, -0.5, 0}});
    const Var scores = matmul(reshape(polar, {10, 4}), linear(square, {square, row}));
    return 2 * cross_entropy(transpose(scores), Tensor::of_ids({4}, {0, 9, 3, 3})) + mean(exp(row));
  };
  EXPECT_LT(check_gradients(leaves, loss, {.elements_per_leaf = 4}).error, 2e-3);

  const std::vector<float> direct = square.gradient().values();
  const Tensor losses = Tensor::empty({1}, DType::f32, Device::cuda);
  in_each_order([&] {
    kernels::as_one_graph(Device::cuda,
                          [&] { differentiate_into(losses, leaves, [&](Index) { return loss(); }); });
    EXPECT_EQ(square.gradient().values(), direct);
  });
}

TEST_F(CudaTraining, ClippingMatchesTheCpus) {
  constexpr float clip = 0.01F;
  Learner on_gpu(Device::cuda, "muon", DType::f32, clip), on_cpu(Device::cpu, "muon", DType::f32, clip);
  on_gpu.train(2);
  on_cpu.train(2);
  EXPECT_GT(on_cpu.optimizer.gradient_norm(), 10 * clip);
  EXPECT_NEAR(on_gpu.optimizer.gradient_norm(), on_cpu.optimizer.gradient_norm(), 1e-4);
  for (const char* key : {"blocks.0.mlp.up.weight.momentum.mean", "head.weight.adam.mean"}) {
    EXPECT_LT(relative_error(on_gpu.optimizer.state().at(key), on_cpu.optimizer.state().at(key)), 1e-3) << key;
  }
}

TEST_P(EachOptimizer, ADivergedStepAndThoseQueuedAfterItChangeNothing) {
  Learner healthy(Device::cuda, GetParam(), DType::f32), stricken(Device::cuda, GetParam(), DType::f32);
  healthy.train(1);
  const auto with_a_bad_second_step = [&](Index i) {
    lab::Step step = stricken.next_step();
    if (i == 1)
      step.batch.weights = Tensor::of({3, 7}, [] {
        std::vector<float> weights(21, 0);  // Their sum is tiny, so the loss overflows.
        weights[0] = 1e-44F;
        return weights;
      }());
    return step;
  };
  EXPECT_THAT([&] { lab::train_steps(stricken.model, stricken.optimizer, 3, with_a_bad_second_step); },
              fails_with<Diverged>("step 2: the loss is not finite"));
  EXPECT_EQ(stricken.optimizer.steps_taken(), 1);
  EXPECT_EQ(stricken.numbers(), healthy.numbers());

  lab::compute_gradients(stricken.model, stricken.next_step().batch, {});
  stricken.model.parameters().all().back().gradient[3].copy_from(Tensor::full({}, INFINITY));
  EXPECT_THAT([&] { stricken.optimizer.step(); },
              fails_with<Diverged>("step 2: the gradient of head.bias is not finite"));
  EXPECT_EQ(stricken.train(1), healthy.train(1));
  EXPECT_EQ(stricken.numbers(), healthy.numbers());
}

}  // namespace
}  // namespace gyre::test
