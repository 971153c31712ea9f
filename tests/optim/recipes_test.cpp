#include "optim/recipes.hpp"

#include "tests/optim/fixtures.hpp"
#include "tests/optim/formulas.hpp"

namespace gyre::optim {
namespace {

using namespace test;

constexpr std::array scale_rules{ShapeScale::mup, ShapeScale::keller, ShapeScale::moonshot};

/// The error of three steps against the formulas, relative to how far the weights moved.
double error_against_formulas(const Settings& settings, const Parameter& parameter, DType precision) {
  const std::map<std::string, decltype(&formulas::muon)> formula_of{{"adamw", formulas::adamw},
                                                                    {"muon", formulas::muon},
                                                                    {"mona", formulas::muon},
                                                                    {"dervish", formulas::dervish}};
  const Shape shape = (settings.optimizer == "dervish" ? parameter.per_head() : parameter.view).shape();
  const Tensor weights = parameter.value.reshape(shape), initial = weights.clone();
  Optimizer optimizer = started({parameter}, settings, {.precision = precision});
  const Tensor projected = weights.clone(), expected = weights.empty_like();

  std::vector<std::vector<formulas::Step>> steps(shape[0]);
  for (const float factor : {1.0F, 0.7F, 0.4F}) {
    draw_gradients({parameter}, optimizer.steps_taken());
    for (Index i = 0; i < shape[0]; ++i) {
      steps[i].push_back({formulas::Matrix(parameter.gradient.reshape(shape)[i]), factor});
    }
    optimizer.step(factor);
  }
  for (Index i = 0; i < shape[0]; ++i) {
    expected[i].copy_from(
        formula_of.at(settings.optimizer)(settings, formulas::Matrix(initial[i]), steps[i]).tensor());
  }
  return relative_error(mixed(1, weights, -1, projected), mixed(1, expected, -1, projected));
}

void expect_formulas(const Settings& settings) {
  const Shape bank{3, 5, 7}, kernel{6, 2, 3, 3};
  for (const Parameter& parameter :
       {hidden({8, 16}), hidden({16, 8}), hidden({19, 7}), hidden({6, 6}), hidden({1, 7}), hidden({7, 1}),
        hidden({18, 11}, {}, 6), hidden({14, 3}, {}, 2), hidden(bank, MatrixView::expert_bank(bank)),
        hidden(kernel, MatrixView::convolution(kernel))}) {
    EXPECT_LT(error_against_formulas(settings, parameter, DType::f32), 3e-4) << parameter.value.shape().text();
  }
}

class WithFormulas : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Named, WithFormulas, testing::Values("adamw", "muon", "mona", "dervish"),
                         [](const auto& info) { return info.param; });

class EachOptimizer : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Named, EachOptimizer, testing::ValuesIn(optimizer_names()),
                         [](const auto& info) { return info.param; });

TEST_P(WithFormulas, FollowsItsFormulasUnderEveryView) { expect_formulas(defaults(GetParam())); }

TEST_P(WithFormulas, FollowsItsFormulasWithEveryKnobTurned) {
  Settings settings = defaults(GetParam());
  settings.lr = 0.05;
  settings.weight_decay = 0.3;
  settings.momentum = 0.8;
  settings.nesterov = false;
  settings.beta1 = 0.7;
  settings.beta2 = 0.99;
  settings.mona_beta = 0.9;
  settings.mona_alpha = -3;
  settings.floor = 0.25;
  settings.cap = 0.4;
  settings.scale_lr = 0.04;
  expect_formulas(settings);
}

TEST_P(WithFormulas, StaysNearItsFormulasInBf16) {
  EXPECT_LT(error_against_formulas(defaults(GetParam()), hidden({12, 40}), DType::bf16), 0.1);
  EXPECT_LT(error_against_formulas(defaults(GetParam()), hidden({40, 12}), DType::bf16), 0.1);
}

TEST_P(EachOptimizer, MovesOnlyByDecayUnderAZeroGradient) {
  Settings settings = defaults(GetParam());
  settings.lr = settings.scale_lr = 0.1;
  const bool on_sphere = GetParam() == "sso" || GetParam() == "muonsphere";
  settings.weight_decay = on_sphere ? 0 : 0.5;
  settings.decay_rate = DecayRate::decoupled;
  const Parameter parameter = hidden({8, 4});
  Optimizer optimizer = started({parameter}, settings);
  const Tensor expected = times(on_sphere ? 1 : 0.95, parameter.value);
  optimizer.step();
  // The soft cap allows for a full step, so it takes a little off whatever the gradient.
  EXPECT_LT(relative_error(parameter.value, expected), GetParam() == "softcap" ? 1e-4 : 1e-6);
  for (const auto& [key, buffer] : optimizer.state()) EXPECT_TRUE(std::isfinite(norm(buffer))) << key;
}

TEST_P(EachOptimizer, LeavesTheGradientAlone) {
  const Parameter parameter = hidden({6, 9});
  Optimizer optimizer = started({parameter}, defaults(GetParam()), {.clip = 0.5});
  draw_gradients({parameter}, 0);
  const Tensor gradient = parameter.gradient.clone();
  optimizer.step();
  started({parameter}, defaults(GetParam())).step();
  EXPECT_TRUE(same_bits(parameter.gradient, gradient));
}

TEST_P(EachOptimizer, StepsABankAsItsMatricesSingly) {
  const Shape shape{3, 8, 12};
  const Parameter bank = hidden(shape, MatrixView::expert_bank(shape));
  const Tensor initial = bank.value.clone();
  draw_gradients({bank}, 0);
  // Each of Dion's matrices draws a basis of its own.
  const auto step_from_one_basis = [](const Parameter& parameter) {
    Optimizer optimizer = started({parameter}, defaults(GetParam()));
    for (Index i = 0; GetParam() == "dion" && i < parameter.view.count; ++i) {
      optimizer.state().at("w.dion.basis")[i].copy_from(Random().normal({8, 8}));
    }
    optimizer.step();
  };
  step_from_one_basis(bank);
  for (Index i = 0; i < 3; ++i) {
    const Shape kernel{8, 4, 3};
    const Parameter single{"w", Role::hidden, initial[i].reshape(kernel), bank.gradient[i].reshape(kernel),
                           MatrixView::convolution(kernel)};
    step_from_one_basis(single);
    EXPECT_TRUE(same_bits(initial[i], bank.value[i]));
  }
}

TEST_P(EachOptimizer, StaysFiniteAndIgnoresTheScaleOfItsGradients) {
  for (const Shape& shape : {Shape{16, 32}, Shape{7, 1}, Shape{1, 7}, Shape{1, 1}}) {
    const auto after_step = [&](float scale) {
      const Parameter parameter = hidden(shape);
      draw_gradients({parameter}, 0, scale);
      started({parameter}, defaults(GetParam())).step();
      return parameter.value;
    };
    for (const float scale : {1e-30F, 1e-10F, 1e15F}) {
      EXPECT_LT(relative_error(after_step(scale), after_step(1)),
                has_epsilon(GetParam()) && scale < 1 ? 1 : 1e-4)
          << shape.text() << " at " << scale;
    }
  }
}

TEST_P(EachOptimizer, StepsAgainstARankOneGradientInEitherPrecision) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    for (const Shape& shape : {Shape{8, 8}, Shape{20, 70}}) {
      const Parameter parameter = hidden(shape);
      Optimizer optimizer = started({parameter}, defaults(GetParam()), {precision});
      const Tensor before = parameter.value.clone(), slope = Tensor::empty({});
      parameter.gradient.copy_from(Tensor::full(shape, 1));
      optimizer.step();
      const Tensor change = mixed(1, parameter.value, -1, before);
      dot(slope, change, parameter.gradient);
      EXPECT_LT(slope.item(), 0) << shape.text();
      EXPECT_LT(norm(change), 0.3) << shape.text();
    }
  }
}

TEST(Dervish, FollowsItsFormulasAtLargeRates) {
  Settings settings = defaults("dervish");
  for (const double rate : {0.2, 0.21, 1.0, 3.0}) {
    settings.lr = rate;
    EXPECT_LT(error_against_formulas(settings, hidden({6, 20}), DType::f32), 1e-3) << rate;
    EXPECT_LT(error_against_formulas(settings, hidden({20, 6}), DType::f32), 1e-3) << rate;
  }
}

TEST(Mona, WithAlphaZeroIsMuonBitForBit) {
  Settings settings = defaults("mona");
  settings.lr = defaults("muon").lr;
  settings.mona_alpha = 0;
  const Parameter mona = hidden({9, 14}), muon = hidden({9, 14});
  Optimizer first = started({mona}, settings), second = started({muon}, defaults("muon"));
  run_steps(first, {mona}, 5);
  run_steps(second, {muon}, 5);
  EXPECT_TRUE(first.state().contains("w.mona.mean"));
  EXPECT_TRUE(same_bits(mona.value, muon.value));
}

TEST(Muon, KeepsNewtonSchulzOutOfItsMomentum) {
  Settings settings = defaults("muon");
  settings.nesterov = false;
  settings.momentum = 0.9;
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Parameter parameter = hidden({4, 6});
    fill(parameter.gradient, 1);
    Optimizer optimizer = started({parameter}, settings, {.precision = precision});
    for (const float mean : {0.1F, 0.19F}) {
      optimizer.step();
      EXPECT_THAT(optimizer.state().at("w.momentum.mean").values(), testing::Each(testing::FloatEq(mean)));
      EXPECT_THAT(parameter.gradient.values(), testing::Each(1));
    }
  }
}

/// The change that one Muon step makes to weights of zero.
Tensor muon_step(const Tensor& gradient, const MatrixView& view, ShapeScale rule = ShapeScale::keller) {
  Settings settings = defaults("muon");
  settings.shape_scale = rule;
  const Parameter parameter{"w", Role::hidden, Tensor::zeros(gradient.shape()), gradient, view};
  started({parameter}, settings).step();
  return parameter.value;
}

TEST(Muon, ScalesByTheRuleForTheShape) {
  struct Case {
    Shape shape;
    std::array<double, 3> factors;
  };
  for (const Case& c : {Case{{128, 512}, {0.5, 1, 4.525483}}, Case{{32, 8}, {2, 2, 1.131371}},
                        Case{{8, 32}, {0.5, 1, 1.131371}}}) {
    const Tensor gradient = Random(3).normal(c.shape);
    const Tensor direction = newton_schulz(gradient, ns_coefficients(NsSchedule::jordan, 5));
    for (std::size_t i = 0; i < scale_rules.size(); ++i) {
      EXPECT_NEAR(shape_factor(scale_rules[i], c.shape[0], c.shape[1]), c.factors[i], 1e-6);
      const Tensor step = muon_step(gradient, MatrixView::plain(c.shape), scale_rules[i]);
      EXPECT_LT(relative_error(step, times(-0.02 * c.factors[i], direction)), 1e-4);
    }
  }
}

TEST(Muon, ScalesAConvolutionByItsFlattenedShape) {
  const Tensor gradient = Random(3).normal({8, 4, 3, 3});
  for (const ShapeScale rule : scale_rules) {
    EXPECT_TRUE(same_bits(muon_step(gradient, MatrixView::convolution(gradient.shape()), rule).reshape({8, 36}),
                          muon_step(gradient.reshape({8, 36}), MatrixView::plain({8, 36}), rule)));
  }
}

TEST(Muon, StepsASplitProjectionPartByPart) {
  const Tensor gradient = Random(3).normal({24, 8});
  gradient.slice(0, 8).copy_from(times(1000, gradient.slice(0, 8)));
  const Tensor step = muon_step(gradient, MatrixView::plain({24, 8}).split(3));
  for (const Index first : {0, 8, 16}) {
    EXPECT_TRUE(
        same_bits(step.slice(first, 8), muon_step(gradient.slice(first, 8), MatrixView::plain({8, 8}))));
  }
  EXPECT_THAT([] { started({hidden({20, 8}, {}, 3)}, defaults("dervish")); },
              fails_with("20 rows do not split into 3"));
}

TEST(NorMuon, TakesQKAndVApartIfAsked) {
  Settings settings = defaults("normuon");
  const Parameter apart = hidden({24, 8}, MatrixView{3, 8, 8});
  Optimizer of_three = started({apart}, settings);
  run_steps(of_three, {apart}, 2);
  for (const bool split_qkv : {false, true}) {
    Parameter fused = hidden({24, 8}, {}, 6);
    fused.projections = 3;
    settings.split_qkv = split_qkv;
    Optimizer of_one = started({fused}, settings);
    run_steps(of_one, {fused}, 2);
    EXPECT_EQ(fused.value.values() == apart.value.values(), split_qkv);
  }
}

TEST(Muon, DecaysByTheRateWhateverTheShapeScale) {
  Settings settings = defaults("muon");
  settings.lr = 0.1;
  settings.weight_decay = 0.5;
  for (const ShapeScale rule : scale_rules) {
    for (const Parameter& parameter : {hidden({4, 16}), hidden({16, 4})}) {
      settings.shape_scale = rule;
      fill(parameter.value, 1);
      started({parameter}, settings).step();
      EXPECT_THAT(parameter.value.values(), testing::Each(testing::FloatEq(0.95F)));
    }
  }
}

TEST(Muon, TakesItsNewtonSchulzFromTheSettings) {
  Settings settings = defaults("muon");
  settings.ns_schedule = NsSchedule::polar_express;
  settings.ns_steps = 8;
  const Parameter parameter{"w", Role::hidden, Tensor::zeros({2, 2}), diagonal(2, 2, {3, 4}), {1, 2, 2}};
  started({parameter}, settings).step();
  EXPECT_LT(relative_error(parameter.value, diagonal(2, 2, {-0.02F, -0.02F})), 1e-5);
}

TEST(Routes, SendHiddenMatricesToTheNamedOptimizerAndTheRestToAdam) {
  for (const auto& [name, rate] :
       std::map<std::string, float>{{"adamw", 1e-3F}, {"muon", 0.02F}, {"mona", 0.01F}, {"dervish", 0.0125F}}) {
    Settings settings = defaults(name);
    settings.adam_lr = 0.5;
    const Routes table = routes(settings);
    EXPECT_EQ(table.at(Role::hidden).name, name);
    EXPECT_EQ(table.at(Role::hidden).rate, rate);
    for (const Role role : {Role::embedding, Role::head, Role::gain, Role::bias}) {
      EXPECT_EQ(table.at(role).name, "adamw");
      EXPECT_EQ(table.at(role).rate, name == "adamw" ? rate : 0.5F);
    }
    settings.frame_head = true;
    EXPECT_EQ(routes(settings).at(Role::head).name, name == "dervish" ? "dervish" : "adamw");
  }
}

TEST(Routes, SpareGainsAndBiasesFromDecay) {
  Settings settings = defaults("muon");
  settings.adam_lr = 0.1;
  settings.weight_decay = 0.5;
  for (const Role role : {Role::embedding, Role::head, Role::gain, Role::bias}) {
    const Parameter parameter = parameter_of("p", role, {3});
    fill(parameter.value, 1);
    started({parameter}, settings).step();
    const float expected = role == Role::gain || role == Role::bias ? 1 : 0.95F;
    EXPECT_THAT(parameter.value.values(), testing::Each(testing::FloatEq(expected)));
  }
}

TEST(Settings, RefuseAValueOutOfRangeByName) {
  const std::map<std::string, double Settings::*> knobs{{"lr", &Settings::lr},
                                                        {"adam_lr", &Settings::adam_lr},
                                                        {"weight_decay", &Settings::weight_decay},
                                                        {"beta1", &Settings::beta1},
                                                        {"beta2", &Settings::beta2},
                                                        {"floor", &Settings::floor},
                                                        {"scale_lr", &Settings::scale_lr},
                                                        {"mona_beta", &Settings::mona_beta}};
  for (const auto& knob : knobs) {
    for (const double value : {-0.1, 1e39, std::nan("")}) {
      Settings settings = defaults("dervish");
      settings.*knob.second = value;
      EXPECT_THAT([&] { routes(settings); }, fails_with((knob.first + " must").c_str()));
    }
  }
  const auto validating = [](const Settings& settings) { return [=] { settings.validate(); }; };
  for (const double momentum : {-0.1, 1.0, std::nan("")})
    EXPECT_THAT(validating({.optimizer = "muon", .momentum = momentum}), fails_with("momentum must"));
  EXPECT_THAT(validating({.optimizer = "muon", .ns_steps = 0}), fails_with("ns_steps must"));
  EXPECT_THAT(validating({.optimizer = "mona", .mona_alpha = std::nan("")}), fails_with("mona_alpha must"));
  EXPECT_THAT(validating({.optimizer = "dervish", .cap = 0}), fails_with("cap must"));
  EXPECT_THAT(validating({.optimizer = "dervish", .floor = 2}), fails_with("floor must be at most the cap"));
  EXPECT_THAT([] { defaults("sgd"); }, fails_with("muown, dervish, tether, got 'sgd'"));
}

}  // namespace
}  // namespace gyre::optim
