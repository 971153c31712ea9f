#include "kernels/cuda/queue.hpp"
#include "optim/svd.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::test {
namespace {

using optim::NsSchedule, optim::Optimizer, optim::Quintic, optim::Settings;

Parameter moved_to_gpu(Parameter parameter) {
  parameter.value = parameter.value.to(Device::cuda);
  parameter.gradient = parameter.gradient.to(Device::cuda);
  return parameter;
}

class CudaPolar : public Cuda, public testing::WithParamInterface<DType> {
 protected:
  static bool in_bf16() { return GetParam() == DType::bf16; }

  static Tensor on_gpu(const Tensor& x, std::span<const Quintic> steps) {
    return optim::newton_schulz(x.to(Device::cuda), steps, GetParam()).to(Device::cpu);
  }

  static void expect_as_on_cpu(const Tensor& x, int count) {
    const std::vector<Quintic> steps = ns_coefficients(NsSchedule::jordan, count);
    EXPECT_LT(relative_error(on_gpu(x, steps), optim::newton_schulz(x, steps)), in_bf16() ? 0.05 : 5e-5)
        << x.shape().text();
  }

  /// Steps the same parameters on both devices. The CPU goes stage by stage, and so is the oracle.
  static void expect_same_steps(const std::vector<Parameter>& shapes, const optim::Routes& routes,
                                float clip = 0, int steps = 2, Index steps_before = 0) {
    std::vector<Parameter> staged = shapes, fused = shapes;
    for (Parameter& parameter : staged) parameter.value = parameter.value.clone();
    for (Parameter& parameter : fused) parameter = moved_to_gpu(parameter);
    Optimizer oracle(staged, routes, {GetParam(), clip}), optimizer(fused, routes, {GetParam(), clip});
    oracle.project();
    for (Optimizer* each : {&oracle, &optimizer}) each->restore(oracle.state(), steps_before);
    std::vector<Tensor> starts;
    for (std::size_t i = 0; i < staged.size(); ++i)
      fused[i].value.copy_from(starts.emplace_back(staged[i].value.clone()));
    run_steps(oracle, staged, steps);
    run_steps(optimizer, fused, steps);

    const double tolerance = in_bf16() ? 0.06 : 3e-4;
    for (std::size_t i = 0; i < staged.size(); ++i) {
      const auto change = [&](const Tensor& weight) { return mixed(1, weight.to(Device::cpu), -1, starts[i]); };
      EXPECT_LT(relative_error(change(fused[i].value), change(staged[i].value)), tolerance) << staged[i].name;
    }
    for (const auto& [key, buffer] : optimizer.state()) {
      const bool is_exact = key.ends_with("momentum.mean") && !oracle.is_bounded();
      EXPECT_LT(relative_error(buffer, oracle.state().at(key)), is_exact ? 1e-6 : tolerance) << key;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, CudaPolar, testing::Values(DType::f32, DType::bf16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

/// Beyond the on-chip kernel's longest side, and so a cheap way to the tiled one.
constexpr Index very_long = 4100;

Parameter matrix(Index rows, Index cols, Index heads = 1) {
  return parameter_of(fmt::format("{}x{}", rows, cols), Role::hidden, {rows, cols}, {}, heads);
}

std::vector<Parameter> mixed_shapes() {
  return {matrix(96, 50, 3),
          matrix(33, 33),
          matrix(130, 37),
          matrix(1, 9),
          matrix(40, 200),
          parameter_of("gain", Role::gain, {1500}),
          parameter_of("embedding", Role::embedding, {7, 12})};
}

TEST_F(Cuda, NewtonSchulzMatchesItsReference) {
  on_each_card([] { expect_parity(cases_of("newton_schulz")); });
}

TEST_P(CudaPolar, MatchesTheCpuOnClustersAndPastSharedMemory) {
  on_each_card([] { expect_as_on_cpu(Random(1).normal({130, 400}), 5); });
  on_small_cards([] { expect_as_on_cpu(Random(2).normal({250, 170}), 3); });
}

TEST_P(CudaPolar, MatchesTheCpuOnTiles) {
  on_small_cards([] { expect_as_on_cpu(Random(1).normal({400, 259}), 2); });
  expect_as_on_cpu(Random(2).normal({2, 3, very_long}), 5);
}

TEST_P(CudaPolar, GivesTheSameBitsEveryTime) {
  const Tensor x = Random(1).normal({70, 1000});
  const std::vector<Quintic> steps = ns_coefficients(NsSchedule::jordan, 3);
  const Tensor first = on_gpu(x, steps);
  in_each_order([&] { EXPECT_TRUE(same_bits(on_gpu(x, steps), first)); });
}

TEST_P(CudaPolar, TilesIgnoreScaleAndKeepZero) {
  const Tensor x = Random(1).normal({2, very_long});
  for (const double scale : {0.0, 1e-39, 1e-25, 5e37}) expect_as_on_cpu(times(scale, x), 2);
}

TEST_P(CudaPolar, StaysNearItsRangeWhenIllConditioned) {
  for (const Tensor& x : {ill_conditioned({12, 14, 42}, 0.5), ill_conditioned({30, 7, 18}, 2),
                          ill_conditioned({2, 40, 100}, 0.5), Tensor::full({8, 8}, 1)}) {
    for (const NsSchedule schedule : {NsSchedule::jordan, NsSchedule::polar_express}) {
      const std::vector<Quintic> steps = ns_coefficients(schedule, 10);
      for (const std::vector<double>& sigma : optim::singular_values(on_gpu(x, steps))) {
        ASSERT_LT(sigma.front(), (in_bf16() ? 1.1 : 1.001) * optim::largest_output(steps)) << x.shape().text();
      }
    }
  }
}

TEST_P(CudaPolar, FusedStepsMatchTheirRecipes) {
  on_each_card([] {
    for (const char* name : {"muon", "dervish"})
      expect_same_steps(mixed_shapes(), routes(optim::defaults(name)));
  });
}

TEST_P(CudaPolar, FusedStepsFollowEverySetting) {
  for (const char* name : {"muon", "dervish"}) {
    Settings settings = optim::defaults(name);
    settings.mona_beta = 0.9;
    settings.momentum = 0.7;
    settings.nesterov = false;
    settings.weight_decay = 3;
    settings.ns_schedule = NsSchedule::polar_express;
    settings.ns_steps = 4;
    settings.shape_scale = optim::ShapeScale::moonshot;
    settings.floor = 0.6;
    settings.cap = 0.7;
    expect_same_steps(mixed_shapes(), routes(settings), /*clip=*/0.5, /*steps=*/3);
  }
}

TEST_P(CudaPolar, FusedStepsPassFromOneSpeedOfMomentumToTwo) {
  for (const char* name : {"muon", "dervish"}) {
    Settings settings = optim::defaults(name);
    settings.momentum.reset();
    expect_same_steps({matrix(20, 6), matrix(5, 40)}, routes(settings), /*clip=*/0, /*steps=*/4,
                      /*steps_before=*/512);
  }
}

TEST_P(CudaPolar, FusedStepsRescaleTheirNeuronsAndAreCapped) {
  Settings settings = optim::defaults("tether");
  settings.mona_beta = 0.9;
  settings.weight_decay = 3;
  settings.lr = 0.1;
  settings.cap = 1;
  std::vector<Parameter> parameters{matrix(42, 20, 6), matrix(300, 5), matrix(9, 1), matrix(1, 9),
                                    matrix(2, very_long)};
  parameters[0].projections = 3;
  in_each_order([&] { expect_same_steps(parameters, routes(settings), /*clip=*/0.5); });
}

TEST_P(CudaPolar, DervishTakesLongStepsAndSharesAClusterWithSmallFrames) {
  Settings settings = optim::defaults("dervish");
  in_each_order([&] { expect_same_steps({matrix(64, 40, 2), matrix(300, 70)}, routes(settings), 0, 1); });
  for (const double rate : {0.5, 1e9}) {
    settings.lr = rate;
    expect_same_steps({matrix(20, 70), matrix(50, 33)}, routes(settings), 0, 1);
  }
}

TEST_P(CudaPolar, DervishKeepsItsFramesOrthonormalUnderAnyGradientAndRate) {
  const Tensor noise = Random(3).normal({34, 40});
  Settings settings = optim::defaults("dervish");
  for (const double rate : {0.2, 1.0, 3e38}) {
    settings.lr = rate;
    const Parameter frame = moved_to_gpu(matrix(34, 40));
    Optimizer optimizer = started({frame}, settings, {.precision = GetParam()});
    for (const Tensor& gradient :
         {times(0, noise), times(1e-35, noise), Tensor::full({34, 40}, 1), times(1e30, noise)}) {
      frame.gradient.copy_from(gradient);
      optimizer.step();
      const Tensor basis = optimizer.state().at("34x40.frame.basis").to(Device::cpu);
      ASSERT_THAT(optim::singular_values(basis).front(), testing::Each(testing::DoubleNear(1, 5e-5))) << rate;
    }
  }
}

TEST_P(CudaPolar, LargeMatricesShareTheirProductsOrGoStageByStage) {
  std::vector<Parameter> parameters{matrix(2, very_long), matrix(very_long, 2), matrix(very_long, 3),
                                    matrix(5, 6)};
  parameters.push_back(parameter_of("bank", Role::hidden, {2, 2, very_long}, MatrixView{2, 2, very_long}));
  for (const char* name : {"mona", "dervish"})
    expect_same_steps(parameters, routes(optim::defaults(name)), 0, 1);
}

TEST_P(CudaPolar, ListsMayOutgrowALaunch) {
  std::vector<Parameter> parameters(70);
  for (Index i = 0; i < std::ssize(parameters); ++i) {
    parameters[i] = parameter_of(std::to_string(i), i < 26 ? Role::hidden : Role::bias, {4, 6 + i % 2});
  }
  Settings settings = optim::defaults("muon");
  settings.ns_steps = 2;
  expect_same_steps(parameters, routes(settings), 0, 1);
  settings.neurons = optim::Neurons::rows;
  for (Index i = 26; i < 34; ++i) parameters[i].role = Role::hidden;
  expect_same_steps(parameters, routes(settings), 0, 1);
}

TEST_P(CudaPolar, AChangedRecipeIsNotFused) {
  optim::Routes routes = optim::routes(optim::defaults("muon"));
  std::vector<optim::Stage>& stages = routes.at(Role::hidden).stages;
  stages.front() = {.name = "momentum",
                    .apply = [](optim::Slot&, optim::Update& update) { update.scale = -2; }};
  expect_same_steps({matrix(5, 9)}, routes);
  stages.front() = optim::stages::adam();
  expect_same_steps({matrix(5, 9)}, routes);
}

TEST_P(CudaPolar, MixedShapesTakeNoMoreLaunchesThanOneMatrix) {
  const auto nodes = [](const std::vector<Parameter>& parameters, const char* name) {
    expect_same_steps(parameters, routes(optim::defaults(name)), 0, 1);
    return kernels::cuda::traffic().nodes;
  };
  const Index for_one = nodes({matrix(5, 9)}, "adamw");
  for (const char* name : {"muon", "dervish"}) {
    EXPECT_EQ(nodes({matrix(5, 9), matrix(40, 7), matrix(12, 12, 3)}, name), for_one) << name;
  }
}

}  // namespace
}  // namespace gyre::test
