// What holds weights or logits down, other than Dervish.

#include "optim/svd.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::optim {
namespace {

using namespace test;

double spectral_norm(const Tensor& matrix) { return singular_values(matrix)[0][0]; }

/// The largest ‖W‖₂ after any of 40 steps, whose gradients push W outward, or along one direction, or anywhere.
double peak_norm(const Settings& settings, const Shape& shape, DType precision) {
  const Parameter parameter = hidden(shape);
  Optimizer optimizer = started({parameter}, settings, {precision});
  double peak = 0;
  for (int step = 0; step < 40; ++step) {
    draw_gradients({parameter}, step);
    if (step < 20) parameter.gradient.copy_from(times(-1, parameter.value));
    if (step >= 30) fill(parameter.gradient, 1e4);
    optimizer.step();
    peak = std::max(peak, spectral_norm(parameter.value));
  }
  return peak;
}

/// The bound holds within `slack` for each shape and precision, and the weights come near it.
void expect_bound(const Settings& settings, double bound, double slack, double least = 0.7) {
  for (const Shape& shape : {Shape{12, 48}, Shape{48, 12}, Shape{16, 16}}) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      const double share =
          peak_norm(settings, shape, precision) / shape_factor(ShapeScale::mup, shape[0], shape[1]) / bound;
      EXPECT_LE(share, 1 + slack) << shape.text() << " at rate " << settings.lr << " in " << name_of(precision);
      EXPECT_GT(share, least) << shape.text() << " at rate " << settings.lr;
    }
  }
}

Settings at_rate(const char* name, double rate) {
  Settings settings = defaults(name);
  settings.lr = rate;
  settings.cap = 0.5;
  return settings;
}

TEST(PlainDecay, HoldsMuonInsideTheBallOfScaleOverDecay) {
  Settings settings = defaults("muon");
  settings.shape_scale = ShapeScale::mup;
  settings.lr = 0.4;
  settings.weight_decay = 0.5;
  expect_bound(settings, largest_output(ns_coefficients(NsSchedule::jordan, 5)) / 0.5, 0.01);
}

TEST(SoftCap, HasThePublishedStrength) {
  const double alpha = soft_cap_strength(1.1, 1);
  EXPECT_NEAR(alpha, 0.158864, 1e-6);
  EXPECT_NEAR(apply_steps(std::vector<Quintic>{{1, -alpha, 0}, {1, alpha, 0}}, 1.1), 1, 1e-12);
}

TEST(SoftCap, HoldsAtAnyRate) {
  for (const double rate : {0.05, 0.5, 100.0}) expect_bound(at_rate("softcap", rate), 0.5, 1e-5);
}

TEST(HardCap, HasThePublishedValueAndSparesSmallSingularValues) {
  const Parameter parameter{"w", Role::hidden, Tensor::zeros({3, 3}), Tensor::zeros({3, 3}), {1, 3, 3}};
  Optimizer optimizer({parameter},
                      {{Role::hidden, {.name = "cap", .rate = 1, .stages = {stages::hard_cap(1)}}}});
  optimizer.project();
  parameter.value.copy_from(diagonal(3, 3, {2, 0.5, 1e-3}));
  optimizer.step();
  EXPECT_LT(relative_error(parameter.value, diagonal(3, 3, {1, 0.5, 1e-3})), 1e-5);
}

TEST(HardCap, HoldsToATenthOfAPercent) {
  for (const double rate : {0.05, 0.5}) expect_bound(at_rate("hardcap", rate), 0.5, 1e-3, 0.99);
}

TEST(Sphere, KeepsTheNormWithinOneStepOfItsRadius) {
  expect_bound(at_rate("muonsphere", 0.05), 0.5, 0.05 * 1.21 + 0.01, 0.99);
  expect_bound(at_rate("sso", 0.05), 0.5, 0.05 + 0.01, 0.99);
}

TEST(Sphere, UnderSsoAStepLeavesTheNormAloneToFirstOrder) {
  const auto drift = [](const char* name) {
    const Parameter parameter = hidden({20, 20});
    Optimizer optimizer = started({parameter}, at_rate(name, 1e-3));
    double largest = 0;
    for (int step = 0; step < 5; ++step) {
      run_steps(optimizer, {parameter}, 1);
      largest = std::max(largest, std::abs(spectral_norm(parameter.value) / 0.5 - 1));
    }
    return largest;
  };
  EXPECT_LT(drift("sso"), 1e-5);
  EXPECT_GT(drift("muonsphere"), 1e-4);
}

TEST(Bounds, AlterGivenWeightsOnlyIfTheyLieOutside) {
  for (const char* name : {"softcap", "hardcap", "muonsphere", "sso"}) {
    const Parameter parameter = hidden({30, 30});
    Optimizer optimizer({parameter}, routes(at_rate(name, 0.01)));
    EXPECT_GT(optimizer.project(), 0.1) << name;
    EXPECT_NEAR(spectral_norm(parameter.value), 0.5, 1e-6) << name;
    EXPECT_LT(optimizer.project(), 1e-6) << name;
  }
}

TEST(Settings, RefuseCombinationsThatMakeNoSense) {
  const auto changed = [](const char* name, const auto& change) {
    Settings settings = defaults(name);
    change(settings);
    return [=] { routes(settings); };
  };
  EXPECT_THAT(changed("softcap", [](Settings& s) { s.neurons = Neurons::rows; }),
              fails_with("update's spectral norm"));
  EXPECT_THAT(changed("softcap", [](Settings& s) { s.weight_decay = 1, s.decay_mode = DecayMode::random; }),
              fails_with("plain decay"));
  EXPECT_THAT(changed("sso", [](Settings& s) { s.weight_decay = 1; }), fails_with("on a sphere"));
  EXPECT_THAT(changed("muonsphere", [](Settings& s) { s.qk_clip = 1; }), fails_with("on a sphere"));
  EXPECT_THAT(changed("hardcap", [](Settings& s) { s.cap = INFINITY; }), fails_with("needs a cap"));
  EXPECT_THAT(changed("normuon", [](Settings& s) { s.neurons = Neurons::none; }),
              fails_with("another optimizer"));
  EXPECT_THAT(changed("dion", [](Settings& s) { s.rank_fraction = 0; }), fails_with("rank_fraction"));
}

}  // namespace
}  // namespace gyre::optim
