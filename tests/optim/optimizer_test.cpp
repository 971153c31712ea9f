#include "optim/optimizer.hpp"

#include <limits>

#include "optim/schedule.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::optim {
namespace {

using namespace test;

/// Five hidden matrices, and one parameter of each other role.
std::vector<Parameter> small_model() {
  return {parameter_of("embed", Role::embedding, {11, 20}),
          parameter_of("qkv", Role::hidden, {60, 20}, {}, 6),
          parameter_of("out", Role::hidden, {20, 20}),
          parameter_of("up", Role::hidden, {70, 20}),
          parameter_of("down", Role::hidden, {20, 70}),
          parameter_of("gate", Role::hidden, {3, 20}),
          parameter_of("gain", Role::gain, {20}),
          parameter_of("head", Role::head, {11, 20}),
          parameter_of("bias", Role::bias, {11})};
}

Snapshot after_steps(const std::vector<Parameter>& parameters, const std::string& name, Index steps,
                     DType precision = DType::f32) {
  Optimizer optimizer = started(parameters, defaults(name), {.precision = precision});
  run_steps(optimizer, parameters, steps);
  return snapshot(parameters, optimizer);
}

/// Plain gradient descent at rate 1, for every role that the tests give it.
Routes descent() {
  const Recipe recipe{.name = "sgd", .rate = 1, .stages = {stages::descend()}};
  return {{Role::hidden, recipe}, {Role::bias, recipe}};
}

TEST(Optimizer, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const std::string& name : optimizer_names()) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      const Snapshot expected = after_steps(small_model(), name, 4, precision);
      for (const int threads : {1, 2, 3, 4, 7, 8}) {
        const UseThreads use(threads);
        EXPECT_TRUE(after_steps(small_model(), name, 4, precision) == expected) << name << " on " << threads;
      }
    }
  }
}

TEST(Optimizer, AdamInOnePassMatchesItsStages) {
  const auto weights_after_steps = [](bool is_fused) {
    const std::vector parameters{hidden({301, 223})};
    Settings settings = defaults("adamw");
    settings.weight_decay = 0.5;
    Routes all = routes(settings);
    if (!is_fused) all.at(Role::hidden).stages.front().describe = nullptr;
    Optimizer optimizer(parameters, all, {.clip = 1});
    run_steps(optimizer, parameters, 3);
    return parameters[0].value.values();
  };
  EXPECT_THAT(weights_after_steps(true),
              testing::Pointwise(testing::FloatNear(1e-6), weights_after_steps(false)));
}

TEST(Optimizer, GivesALoneMatrixTheSameBitsOnAnyNumberOfThreads) {
  const auto run_on = [](int threads) {
    const UseThreads use(threads);
    return after_steps({hidden({400, 160})}, "dervish", 1);
  };
  const Snapshot expected = run_on(1);
  EXPECT_TRUE(run_on(2) == expected);
  EXPECT_TRUE(run_on(3) == expected);
}

TEST(Optimizer, ResumesBitForBit) {
  for (const std::string& name : optimizer_names()) {
    const std::vector<Parameter> first = small_model(), second = small_model();
    Optimizer stopped = started(first, defaults(name));
    run_steps(stopped, first, 13);

    Optimizer resumed(second, routes(defaults(name)));
    for (std::size_t i = 0; i < first.size(); ++i) second[i].value.copy_from(first[i].value);
    resumed.restore(stopped.state(), stopped.steps_taken());
    run_steps(resumed, second, 7);
    EXPECT_TRUE(snapshot(second, resumed) == after_steps(small_model(), name, 20)) << name;
  }
}

TEST(Optimizer, RefusesStateThatDoesNotFitAndKeepsItsOwn) {
  const std::vector<Parameter> parameters = small_model();
  Optimizer optimizer = started(parameters, defaults("muon"));
  run_steps(optimizer, parameters, 1);
  const Snapshot before = snapshot(parameters, optimizer);
  const auto restoring = [&](const std::string& key, const Tensor& buffer) {
    std::map<std::string, Tensor> state = started(small_model(), defaults("muon")).state();
    state.erase(key);
    if (buffer) state[key] = buffer;
    return [&optimizer, state] { optimizer.restore(state, 5); };
  };
  EXPECT_THAT(restoring("up.momentum.mean", {}), fails_with("lacks up.momentum.mean"));
  EXPECT_THAT(restoring("up.mona.mean", Tensor::zeros({1})), fails_with("has up.mona.mean"));
  EXPECT_THAT(restoring("up.momentum.mean", Tensor::zeros({1, 20, 70})),
              fails_with("should be f32 [1, 70, 20]"));
  EXPECT_THAT(restoring("up.momentum.mean", Tensor::zeros({1, 70, 20}, DType::bf16)),
              fails_with("saved as bf16"));
  EXPECT_TRUE(snapshot(parameters, optimizer) == before);
  EXPECT_EQ(optimizer.steps_taken(), 1);
}

TEST(Optimizer, RejectsAWholeStepForOneBadGradient) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const std::string& name : optimizer_names()) {
    const std::vector<Parameter> parameters = small_model();
    Optimizer optimizer = started(parameters, defaults(name));
    run_steps(optimizer, parameters, 2);
    const Snapshot before = snapshot(parameters, optimizer);
    for (const float bad : {infinity, -infinity, std::nanf("")}) {
      for (const Parameter& parameter : {parameters.back(), parameters[1]}) {
        for (const float others : {0.0F, 1.0F}) {
          draw_gradients(parameters, 2, others);
          parameter.gradient.span()[parameter.gradient.size() - 2] = bad;
          EXPECT_THAT([&] { optimizer.step(); },
                      fails_with<Diverged>(("step 3: the gradient of " + parameter.name + " ").c_str()));
        }
      }
    }
    EXPECT_TRUE(snapshot(parameters, optimizer) == before) << name;
    run_steps(optimizer, parameters, 1);
    EXPECT_TRUE(snapshot(parameters, optimizer) == after_steps(small_model(), name, 3)) << name;
  }
}

TEST(Optimizer, ClipsAllGradientsByTheirJointNorm) {
  for (const auto& [clip, factor] : std::map<float, float>{{0, 1}, {1, 0.2F}, {6, 1}}) {
    const Parameter matrix{"w", Role::hidden, Tensor::zeros({1, 1}), Tensor::full({1, 1}, 3)};
    const Parameter bias{"b", Role::bias, Tensor::zeros({1}), Tensor::full({1}, -4)};
    Optimizer optimizer({matrix, bias}, descent(), {.clip = clip});
    optimizer.step();
    EXPECT_DOUBLE_EQ(optimizer.gradient_norm(), 5);
    EXPECT_FLOAT_EQ(matrix.value.item(), -3 * factor);
    EXPECT_FLOAT_EQ(bias.value.item(), 4 * factor);
  }
}

TEST(Optimizer, AsksTheSystemForNoTensorAfterItsFirstStep) {
  const UseThreads use(1);
  const std::vector<Parameter> parameters = small_model();
  Optimizer optimizer = started(parameters, defaults("dervish"));
  run_steps(optimizer, parameters, 1);
  const Index allocations = system_allocation_count();
  optimizer.step();
  EXPECT_EQ(system_allocation_count(), allocations);
}

TEST(Optimizer, RefusesParametersThatItCannotStep) {
  const auto building = [](const std::vector<Parameter>& parameters) {
    return [=] { return Optimizer(parameters, descent()); };
  };
  const Parameter weight = hidden({4, 4});
  Parameter tied = weight, no_gradient = weight;
  tied.name = "tied";
  no_gradient.gradient = {};
  EXPECT_THAT(building({weight, tied}), fails_with("tied is listed twice, the first time as w"));
  EXPECT_THAT(building({weight, hidden({2, 2})}), fails_with("w is listed twice"));
  Parameter last_row = parameter_of("row", Role::hidden, {1, 4});
  last_row.value = weight.value.slice(3, 1);
  EXPECT_THAT(building({last_row, parameter_of("other", Role::hidden, {2, 2}), weight}),
              fails_with("w is listed twice, the first time as row"));
  EXPECT_THAT(building({no_gradient}), fails_with("w needs an f32 gradient of shape [4, 4]"));
  EXPECT_THAT(building({hidden({0, 4})}), fails_with("w holds no f32 weights"));
  EXPECT_THAT(building({hidden({4, 4}, MatrixView{1, 2, 4})}), fails_with("does not cover w"));
  EXPECT_THAT(building({parameter_of("g", Role::gain, {4})}),
              fails_with("g has the role gain, which has no route"));
}

TEST(Optimizer, RefusesABadRecipeOrOption) {
  const Parameter weight = hidden({4, 4});
  const auto stepping = [&](const std::vector<Stage>& stages) {
    return [=] { Optimizer({weight}, {{Role::hidden, {.name = "bad", .rate = 1, .stages = stages}}}).step(); };
  };
  EXPECT_THAT(stepping({stages::adam(), stages::adam()}), fails_with("both create adam.mean"));
  EXPECT_THAT(stepping({stages::tangent()}), fails_with("reads frame.basis"));
  EXPECT_THAT([] { hidden_recipe(defaults("dervish")).insert_before("step_scales", stages::descend()); },
              fails_with("no stage step_scales; it has frame, momentum, "));
  EXPECT_THAT([&] { return Optimizer({weight}, descent(), {.clip = -1}); }, fails_with("clip must"));
  EXPECT_THAT([&] { Optimizer({weight}, descent()).step(std::nanf("")); }, fails_with("factor must be finite"));
}

std::vector<float> factors(const Schedule& schedule) {
  std::vector<float> all;
  for (Index step = 1; step <= schedule.steps; ++step) all.push_back(schedule.factor(step));
  return all;
}

auto are(const std::vector<float>& expected) { return testing::Pointwise(testing::FloatEq(), expected); }

TEST(Schedule, FallsFromOneToATenth) {
  EXPECT_THAT(factors({ScheduleShape::linear, 4}), are({1, 0.7, 0.4, 0.1}));
  EXPECT_THAT(factors({ScheduleShape::cosine, 4}), are({1, 0.775, 0.325, 0.1}));
  EXPECT_THAT(factors({ScheduleShape::constant, 3}), are({1, 1, 1}));
  EXPECT_THAT(factors({ScheduleShape::linear, 1}), are({1}));
}

TEST(Schedule, RisesOverTheWarmUp) {
  EXPECT_THAT(factors({ScheduleShape::linear, 6, 4}), are({0.25, 0.5, 0.75, 1, 0.55, 0.1}));
  EXPECT_THAT(factors({ScheduleShape::constant, 3, 2}), are({0.5, 1, 1}));
  EXPECT_THAT(factors({ScheduleShape::cosine, 2, 2}), are({0.5, 1}));
  EXPECT_THAT(factors({ScheduleShape::linear, 2, 4}), are({0.25, 0.5}));
}

}  // namespace
}  // namespace gyre::optim
