#include <limits>

#include "optim/diagnostics.hpp"
#include "optim/svd.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::optim {
namespace {

using namespace test;

/// Cycles through gradients that are hard on a frame.
void draw_hard_gradient(const Parameter& parameter, Index step) {
  constexpr std::array<float, 5> deviations{0, 1e-30F, 1, 1e15F, 1e30F};
  draw_gradients({parameter}, step, deviations[step % deviations.size()]);
  const std::span<float> gradient = parameter.gradient.span();
  switch (step % 4) {
    case 0: std::ranges::fill(gradient, float{gradient[0]}); break;
    case 1: std::ranges::fill(gradient.subspan(1), 0); break;
    case 2: parameter.gradient.copy_from(times(gradient[0], parameter.value)); break;
    default: break;
  }
}

/// The furthest that a singular value gets from the cap, when floor and cap are 1.
double drift(Settings settings, const Parameter& parameter, DType precision, Index steps) {
  settings.floor = 1;
  settings.momentum = 0;
  Optimizer optimizer = started({parameter}, settings, {.precision = precision});
  double furthest = 0;
  for (Index step = 0; step < steps; ++step) {
    draw_hard_gradient(parameter, step);
    optimizer.step();
    const SpectralSummary summary = summarize(spectra(parameter));
    furthest = std::max({furthest, summary.spectral_max - 1, 1 - summary.spectral_min});
  }
  return furthest;
}

class DervishIn : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Precisions, DervishIn, testing::Values(DType::f32, DType::bf16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(DervishIn, StaysOrthonormalAtAnyRate) {
  Settings settings = defaults("dervish");
  for (const double rate : {0.0, 0.0125, 0.2, 0.21, 1.0, 1.01, 30.0, 1e3, 1e7, 3e38}) {
    settings.lr = rate;
    for (const Parameter& parameter : {hidden({12, 40}), hidden({23, 9}), hidden({15, 15}), hidden({2, 2}),
                                       hidden({1, 1}), hidden({1, 7}), hidden({12, 5}, {}, 3)}) {
      EXPECT_LT(drift(settings, parameter, GetParam(), 40), 5e-5)
          << "rate " << rate << ", shape " << parameter.value.shape().text();
    }
  }
}

TEST_P(DervishIn, StaysOrthonormalUnderAnyNewtonSchulz) {
  Settings settings = defaults("dervish");
  for (const NsSchedule schedule : {NsSchedule::jordan, NsSchedule::polar_express}) {
    for (const int steps : {1, 2, 3, 5, 12}) {
      for (const double rate : {0.12, 0.2, 0.25, 1.0, 1e9}) {
        settings.ns_schedule = schedule;
        settings.ns_steps = steps;
        settings.lr = rate;
        EXPECT_LT(drift(settings, hidden({7, 18}), GetParam(), 20), 5e-5) << steps << " steps at rate " << rate;
      }
    }
  }
}

TEST_P(DervishIn, PressesAgainstItsCapAndFloorWithoutPassingThem) {
  Settings settings = defaults("dervish");
  settings.cap = 0.7;
  settings.floor = 0.35;
  for (const double rate : {0.1, 1e6}) {
    settings.lr = settings.scale_lr = rate;
    const Parameter parameter = hidden({32, 24}, {}, 2);
    Optimizer optimizer = started({parameter}, settings, {.precision = GetParam()});
    double largest = 0, smallest = 1;
    for (int step = 0; step < 200; ++step) {
      run_steps(optimizer, {parameter}, 1);
      for (const Spectrum& spectrum : spectra(parameter)) {
        largest = std::max(largest, spectrum.largest);
        smallest = std::min(smallest, spectrum.smallest);
        ASSERT_GE(spectrum.stable_rank, 16 * 0.25);
      }
    }
    EXPECT_NEAR(largest, 0.7, 1e-5);
    EXPECT_NEAR(smallest, 0.35, 1e-5);
  }
}

TEST(Dervish, GrowsFreelyWithoutACap) {
  Settings settings = defaults("dervish");
  settings.cap = std::numeric_limits<double>::infinity();
  settings.scale_lr = 2;
  const Parameter parameter{"w", Role::hidden, diagonal(2, 3, {1, 2}), diagonal(2, 3, {-1, -1}), {1, 2, 3}};
  started({parameter}, settings).step();
  EXPECT_LT(relative_error(parameter.value, diagonal(2, 3, {3, 4})), 1e-6);
}

TEST(Dervish, TurnsByTheArctangentOfItsRate) {
  Settings settings = defaults("dervish");
  settings.ns_schedule = NsSchedule::polar_express;
  settings.ns_steps = 8;
  for (const double rate : {0.0125, 0.5, 40.0, 1e3, 1e12}) {
    settings.lr = rate;
    const Parameter parameter{
        "w", Role::hidden, Tensor::of({1, 2}, {1, 0}), Tensor::of({1, 2}, {0, -5}), {1, 1, 2}};
    started({parameter}, settings).step();
    const double angle = std::atan2(parameter.value.span()[1], parameter.value.span()[0]);
    EXPECT_NEAR(angle, std::atan(rate), rate > 1e3 ? 1.1e-3 : 1e-5);
  }
}

TEST(Dervish, ProjectsOnlyWhenAskedAndSaysHowFar) {
  const Parameter parameter{"w", Role::hidden, diagonal(3, 2, {4, 0.5}), Tensor::zeros({3, 2}), {1, 3, 2}};
  Optimizer optimizer({parameter}, routes(defaults("dervish")));
  EXPECT_TRUE(optimizer.is_bounded());
  EXPECT_THAT([&] { optimizer.step(); }, fails_with("needs project or restore"));
  EXPECT_TRUE(same_bits(parameter.value, diagonal(3, 2, {4, 0.5})));

  EXPECT_NEAR(optimizer.project(), 3 / std::hypot(4, 0.5), 1e-6);
  EXPECT_LT(relative_error(parameter.value, diagonal(3, 2, {1, 0.5})), 1e-6);
  EXPECT_LT(optimizer.project(), 1e-6);

  Optimizer unbounded({parameter}, routes(defaults("muon")));
  EXPECT_FALSE(unbounded.is_bounded());
  EXPECT_EQ(unbounded.project(), 0);
}

TEST(Dervish, StartsFromZeroWeightsButNotFromInfiniteOnes) {
  const Parameter parameter = hidden({4, 9});
  fill(parameter.value, 0);
  Optimizer optimizer({parameter}, routes(defaults("dervish")));
  EXPECT_EQ(optimizer.project(), 0);
  run_steps(optimizer, {parameter}, 10);
  EXPECT_GT(norm(parameter.value), 0);
  EXPECT_THAT(singular_values(optimizer.state().at("w.frame.basis")).front(),
              testing::Each(testing::DoubleNear(1, 1e-5)));

  parameter.value.span()[5] = std::numeric_limits<float>::infinity();
  EXPECT_THAT([&] { optimizer.project(); }, fails_with("w is not finite"));
}

}  // namespace
}  // namespace gyre::optim
