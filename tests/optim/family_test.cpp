// The published test values and identities of Muon's unbounded relatives.

#include "optim/svd.hpp"
#include "optim/update_diagnostics.hpp"
#include "tests/optim/fixtures.hpp"
#include "tests/optim/formulas.hpp"

namespace gyre::optim {
namespace {

using namespace test;
using formulas::Matrix;
using testing::FloatNear;
using testing::Pointwise;

Optimizer of_stages(const Parameter& parameter, float rate, const std::vector<Stage>& stages) {
  return Optimizer({parameter}, {{Role::hidden, {.name = "test", .rate = rate, .stages = stages}}});
}

Parameter given(const Shape& shape, const std::vector<float>& weights, const std::vector<float>& gradient) {
  return {"w", Role::hidden, Tensor::of(shape, weights), Tensor::of(shape, gradient), MatrixView::plain(shape)};
}

/// What the stages make of a direction.
Tensor direction_after(const Tensor& direction, std::vector<Stage> stages) {
  const Parameter parameter{"w", Role::hidden, Tensor::zeros(direction.shape()), direction,
                            MatrixView::plain(direction.shape())};
  stages.push_back(stages::descend());
  of_stages(parameter, -1, stages).step();
  return parameter.value;
}

auto near(const std::vector<float>& values, float tolerance = 1e-5F) {
  return Pointwise(FloatNear(tolerance), values);
}

TEST(Schedules, HaveThePublishedValues) {
  struct Published {
    std::vector<Quintic> steps;
    double largest, at_three, at_four;
  };
  const PolarExpress gram{.norm_margin = 1, .step_margin = 1.05};
  const PolarExpress modded{.cushion = 0.02,
                            .norm_margin = 1.02,
                            .step_margin = 1.02,
                            .steps_with_margin = 4,
                            .plans_for_margins = true};
  for (const Published& row : {Published{gram.coefficients(5), 1.12356, 1.105790, 1.123382},
                               {modded.coefficients(5), 1.14113, 0.946788, 0.878287},
                               {ns_coefficients(NsSchedule::anvil, 6), 1.00040, 1.000067, 1.000122}}) {
    EXPECT_NEAR(largest_output(row.steps), row.largest, 2e-5);
    EXPECT_NEAR(apply_steps(row.steps, 0.6), row.at_three, 1e-5);
    EXPECT_NEAR(apply_steps(row.steps, 0.8), row.at_four, 1e-5);
  }
  EXPECT_NEAR(modded.coefficients(5)[0].a * 1.02, 8.156555, 1e-5);
  EXPECT_NEAR(largest_output(ns_coefficients(NsSchedule::cubic, 20)), 1, 1e-12);
  EXPECT_THAT([] { ns_coefficients(NsSchedule::anvil, 5); }, fails_with("must be 6"));
}

TEST(Schedules, StayInRangeOnLowRanksInBf16) {
  for (const NsSchedule schedule : {NsSchedule::polar_express, NsSchedule::anvil, NsSchedule::converged}) {
    const std::vector<Quintic> steps = ns_coefficients(schedule, default_steps(schedule));
    for (Index i = 0; i < 100; ++i) {
      const Index rows = 1 + i % 12, rank = 1 + i % 3;
      const Matrix x =
          Matrix(Random(i).normal({rows, rank})) * Matrix(Random(i + 1).normal({rank, 1 + i % 31}));
      const Tensor input = i % 2 == 0 ? x.tensor() : Tensor::full({x.rows, x.cols}, 1);
      EXPECT_LT(singular_values(newton_schulz(input, steps, DType::bf16))[0][0], 1.1 * largest_output(steps))
          << i;
    }
  }
}

TEST(ConvergedPolar, IsTheExactOneFromAConditionOfTenThousand) {
  const auto steps = ns_coefficients(NsSchedule::converged, default_steps(NsSchedule::converged));
  for (double sigma = 1e-5; sigma <= 1; sigma *= 1.01) ASSERT_NEAR(apply_steps(steps, sigma), 1, 1e-7) << sigma;
  EXPECT_LT(relative_error(converged_polar(diagonal(3, 9, {2, -1e-2F, 2e-4F})), diagonal(3, 9, {1, -1, 1})),
            1e-5);
  const Tensor x = Random().normal({2, 40, 13});
  EXPECT_LT(relative_error(converged_polar(x), exact_polar(x, NullSpace::keep)), 1e-4);
}

TEST(ConvergedPolar, OfAComplexMatrixIsUnitaryAndLeavesAHermitianFactor) {
  const Complex x{Random(1).normal({5, 8}), Random(2).normal({5, 8})}, u = converged_polar(x);
  // The real and imaginary parts of a·bᴴ.
  const auto times_adjoint = [](const Complex& a, const Complex& b) {
    const Matrix re(a.real), im(a.imaginary), b_re = transposed(Matrix(b.real)),
                                              b_im = transposed(Matrix(b.imaginary));
    return std::pair((re * b_re + im * b_im).tensor(), (im * b_re - re * b_im).tensor());
  };
  EXPECT_LT(relative_error(times_adjoint(u, u).first, diagonal(5, 5, {1, 1, 1, 1, 1})), 1e-5);
  EXPECT_LT(norm(times_adjoint(u, u).second), 1e-5);
  EXPECT_LT(relative_error(times_adjoint(x, u).first, times_adjoint(u, x).first), 1e-4);
  EXPECT_LT(relative_error(times_adjoint(x, u).second, times_adjoint(u, x).second), 1e-4);
  EXPECT_GT(times_adjoint(x, u).first.span()[0], 0);
  EXPECT_THAT([&] { converged_polar({x.real, x.real[0]}); }, fails_with("one shape"));
}

TEST(ExactPolar, GivesMoonshotsUpdateAnRmsOfAFifth) {
  for (const Shape& shape : {Shape{12, 50}, Shape{50, 12}}) {
    for (const ShapeScale rule : {ShapeScale::moonshot, ShapeScale::mup}) {
      Settings settings = defaults("muon");
      settings.shape_scale = rule;
      settings.ns_schedule = NsSchedule::converged;
      settings.ns_steps = default_steps(settings.ns_schedule);
      const Parameter parameter = hidden(shape);
      Optimizer optimizer = started({parameter}, settings);
      const WeightsBefore before({parameter});
      run_steps(optimizer, {parameter}, 1);
      const double expected =
          rule == ShapeScale::moonshot ? 0.2 : shape_factor(rule, shape[0], shape[1]) / std::sqrt(50);
      EXPECT_NEAR(before.summarize_change(settings.lr).rms, expected, 1e-5);
    }
  }
}

TEST(ExactPolar, GivesMoonshotsUpdateAnyOtherRms) {
  const Tensor polar = converged_polar(Random().normal({12, 50}));
  const Tensor update = direction_after(polar, {stages::shape_scale(ShapeScale::moonshot, 0.35)});
  EXPECT_NEAR(norm(update) / std::sqrt(update.size()), 0.35, 1e-5);
}

TEST(ExactPolar, OfATallMatrixHasUnevenRowsWhoseSquaresSumToItsColumns) {
  const Tensor rows = Tensor::empty({50, 1});
  norm(rows, converged_polar(Random().normal({50, 12})));
  EXPECT_NEAR(std::pow(norm(rows), 2), 12, 1e-4);
  EXPECT_GT(std::ranges::max(rows.span()), 1.5 * std::ranges::min(rows.span()));
}

TEST(UpdateDiagnostics, MeasureAKnownStep) {
  const Parameter parameter = given({2, 2}, {3, 0, 4, 0}, {0, 0, 0, 0});
  const WeightsBefore before({parameter});
  EXPECT_EQ(before.summarize_change(1).angle, 0);
  parameter.value.copy_from(Tensor::of({2, 2}, {3, 3, 4, -4}));
  const UpdateSummary summary = before.summarize_change(0.5);
  EXPECT_NEAR(summary.rms, 5, 1e-12);
  EXPECT_NEAR(summary.row_spread, 0.5 / 3.5, 1e-12);
  EXPECT_NEAR(summary.angle, std::atan(1), 1e-12);
}

TEST(NorMuon, HasThePublishedValueOnEitherAxis) {
  const Tensor tall = Tensor::of({3, 2}, {3, 4, 0, 1, 1, 0}), wide = transposed(Matrix(tall)).tensor();
  const auto normalized = [](const Tensor& direction, Neurons axis) {
    return direction_after(direction, {stages::normalize_neurons(axis, 0.95)}).values();
  };
  for (const Neurons axis : {Neurons::rows, Neurons::long_side}) {
    EXPECT_THAT(normalized(tall, axis), near({1.8, 2.4, 0, 3, 3, 0}));
  }
  for (const Neurons axis : {Neurons::columns, Neurons::long_side}) {
    EXPECT_THAT(normalized(wide, axis), near({1.8, 0, 3, 2.4, 3, 0}));
  }
  EXPECT_THAT(normalized(Tensor::of({3, 1}, {1, -5, 2}), Neurons::rows), near({1, -5, 2}));
}

TEST(NorMuon, DividesByARunningAverage) {
  const Parameter parameter = given({2, 2}, {0, 0, 0, 0}, {3, 0, 0, 0});
  Optimizer optimizer =
      of_stages(parameter, -1, {stages::normalize_neurons(Neurons::rows, 0.5), stages::descend()});
  optimizer.step();
  parameter.gradient.copy_from(Tensor::of({2, 2}, {1, 0, 0, 1}));
  optimizer.step();
  // The averages stand as 5.5 to 1, and the direction keeps its norm of √2.
  const float second = std::sqrt(2 * 5.5F / 6.5F);
  EXPECT_THAT(parameter.value.values(), near({3 + second / std::sqrt(5.5F), 0, 0, second}));
}

TEST(Decay, HasThePublishedValueWhenCautious) {
  const Parameter parameter = given({1, 3}, {1, -1, 2}, {1, 1, 0});
  Optimizer optimizer =
      of_stages(parameter, 0.1F, {stages::decay({0.5, DecayMode::cautious}), stages::descend()});
  optimizer.step();
  EXPECT_THAT(parameter.value.values(), near({0.85, -1.1, 1.9}));
  EXPECT_NEAR(decayed_share(optimizer, {parameter}).value(), 2.0 / 3, 1e-6);
}

TEST(Decay, FollowsTheRateTheScheduleOrTheRateSquared) {
  for (const auto& [rate, share] :
       {std::pair(DecayRate::decoupled, 0.05F), {DecayRate::scheduled, 0.025F}, {DecayRate::squared, 0.015F}}) {
    const Parameter parameter = given({1, 1}, {1}, {0});
    of_stages(parameter, 0.2F, {stages::scale_step(3), stages::decay({.strength = 0.5, .rate = rate})})
        .step(0.5);
    EXPECT_NEAR(parameter.value.item(), 1 - share, 1e-6);
  }
}

TEST(Decay, TakesAsManyEntriesAtRandomAndOthersEachStep) {
  const Parameter parameter{
      "w", Role::hidden, Tensor::full({100, 100}, 1), Tensor::full({100, 100}, -1), {1, 100, 100}};
  fill(parameter.gradient.slice(0, 30), 1);
  Optimizer optimizer = of_stages(parameter, 1, {stages::decay({0.5, DecayMode::random})});
  const auto share = [](const Tensor& part, float value) {
    return 1.0 * std::ranges::count(part.span(), value) / part.size();
  };
  optimizer.step();
  EXPECT_NEAR(share(parameter.value.slice(0, 30), 0.5), 0.3, 0.03);
  EXPECT_NEAR(share(parameter.value.slice(30, 70), 0.5), 0.3, 0.03);
  optimizer.step();
  EXPECT_NEAR(share(parameter.value, 0.25), 0.09, 0.02);
}

TEST(Decay, WhenCautiousNeverRaisesTheLossOfAGradientFlow) {
  for (const DecayMode mode : {DecayMode::cautious, DecayMode::plain}) {
    const Parameter point = given({1, 2}, {4.2F, 4.2F}, {0, 0});
    Optimizer optimizer = of_stages(point, 1e-3F, {stages::decay({0.5, mode}), stages::descend()});
    double least = 1e9, rise = 0;
    for (int step = 0; step < 4000; ++step) {
      const double x = point.value.span()[0] - 3, y = point.value.span()[1] - 3, gap = x * x + y * y - 1;
      least = std::min(least, gap * gap);
      rise = std::max(rise, gap * gap - least);
      point.gradient.copy_from(
          Tensor::of({1, 2}, {static_cast<float>(4 * gap * x), static_cast<float>(4 * gap * y)}));
      optimizer.step();
    }
    // Steps of 1e-3 jitter across the circle, where the flow would rest.
    EXPECT_EQ(rise < 1e-4, mode == DecayMode::cautious) << rise;
    EXPECT_EQ(testing::Matches(near({3.71, 3.71}, 0.01F))(point.value.values()), mode == DecayMode::cautious);
  }
}

TEST(Decay, MasksEveryMatrixUnderAdamWLionAndMuon) {
  for (const char* name : {"adamw", "lion", "muon"}) {
    Settings settings = defaults(name);
    settings.weight_decay = 0.1;
    settings.decay_mode = DecayMode::cautious;
    const std::vector<Parameter> parameters{hidden({30, 30}), parameter_of("e", Role::embedding, {30, 30}),
                                            parameter_of("g", Role::gain, {30})};
    Optimizer optimizer = started(parameters, settings);
    run_steps(optimizer, parameters, 1);
    EXPECT_NEAR(decayed_share(optimizer, {parameters[0]}).value(), 0.5, 0.06);
    EXPECT_NEAR(decayed_share(optimizer, {parameters[1]}).value(), 0.5, 0.06);
    EXPECT_FALSE(decayed_share(optimizer, {parameters[2]}));
  }
}

TEST(Lion, StepsByTheSignOfABlendAndThenAverages) {
  const Parameter parameter = given({1, 3}, {0, 0, 0}, {100, 100, 0});
  Optimizer optimizer = of_stages(parameter, 1, {stages::lion(0.9, 0.99), stages::descend()});
  optimizer.step();
  parameter.gradient.copy_from(Tensor::of({1, 3}, {-8, -10, 0}));
  optimizer.step();
  EXPECT_THAT(parameter.value.values(), near({-2, 0, 0}));
  EXPECT_THAT(optimizer.state().at("w.lion.mean").values(), near({0.91, 0.89, 0}));
}

TEST(MupAdam, IsAdamAtItsBaseWidthAndSlowsWhereTheFanInGrows) {
  for (const Role role : {Role::hidden, Role::head, Role::input, Role::embedding, Role::bias}) {
    const auto after_steps = [&](const char* name, Index width, double lr, double decay) {
      Settings settings = defaults(name);
      settings.width = width;
      settings.lr = lr;
      settings.weight_decay = decay;
      const Parameter parameter = parameter_of("w", role, {4, 6});
      Optimizer optimizer = started({parameter}, settings);
      run_steps(optimizer, {parameter}, 3);
      return parameter.value;
    };
    const double growth = role == Role::hidden || role == Role::head ? 4 : 1;
    EXPECT_TRUE(same_bits(after_steps("mupadam", 128, 0.01, 0.5), after_steps("adamw", 128, 0.01, 0.5)));
    EXPECT_TRUE(same_bits(after_steps("mupadam", 512, 0.01, 0.5),
                          after_steps("adamw", 512, 0.01 / growth, 0.5 * growth)));
  }
}

TEST(Anvil, FollowsItsFormulasThroughEveryPhase) {
  Settings settings = defaults("anvil");
  settings.run_steps = 50;
  const Parameter parameter = parameter_of("mlp.down.weight", Role::hidden, {9, 4});
  Optimizer optimizer = started({parameter}, settings);
  Matrix w(parameter.value), fast(9, 4), slow(9, 4), squares(9, 1);
  for (int t = 0; t < 50; ++t) {
    run_steps(optimizer, {parameter}, 1);
    const Matrix g(parameter.gradient);
    const double b = 0.85 + 0.08 * std::min({t / 12.0, 1.0, (50 - t) / 2.5}), beta = t < 26 ? b : 0.85;
    const double share = t < 26 ? 1 : 0.4385;
    fast = beta * fast + (1 - beta) * g;
    slow = 0.98 * slow + 0.02 * g;
    Matrix o = normalized((1 - b) * g + b * (share * fast + (1 - share) * slow));
    for (const Quintic& p : ns_coefficients(NsSchedule::anvil, 6)) {
      const Matrix gram = o * transposed(o);
      o = p.a * o + (p.b * gram + p.c * gram * gram) * o;
    }
    const double size = std::sqrt((o.values * o.values).sum());
    const Matrix gram = o * transposed(o);
    for (Index i = 0; i < 9; ++i) {
      squares(i, 0) = 0.9 * squares(i, 0) + 0.1 * gram(i, i) / 4;
      for (Index j = 0; j < 4; ++j) o(i, j) /= std::sqrt(squares(i, 0));
    }
    Matrix decayed = w;
    decayed.values[slow.values * w.values < 0.0] = 0;
    w = w - settings.lr * 2 * 1.5 * (size * normalized(o) + settings.weight_decay * settings.lr * decayed);
  }
  EXPECT_LT(relative_error(parameter.value, w.tensor()), 1e-4);
}

TEST(TwoSpeedMomentum, CountsItsPhasesInStepsAndStaysInTheLast) {
  for (const bool nesterov : {true, false}) {
    const Parameter parameter = given({1, 1}, {0}, {0});
    Optimizer optimizer = of_stages(parameter, -1, {stages::two_speed_momentum(nesterov), stages::descend()});
    double fast = 0, slow = 0;
    for (int t = 0; t < 1100; ++t) {
      const double g = std::sin(t), b = 0.85 + 0.08 * std::min(t / 240.0, 1.0), beta = t < 514 ? b : 0.85;
      parameter.value.span()[0] = 0;
      parameter.gradient.span()[0] = static_cast<float>(g);
      optimizer.step();
      fast = beta * fast + (1 - beta) * g;
      slow = 0.98 * slow + 0.02 * g;
      const double mean = t < 514 ? fast : 0.4385 * fast + 0.5615 * slow;
      ASSERT_NEAR(parameter.value.item(), nesterov ? (1 - b) * g + b * mean : mean, 1e-6) << "step " << t;
    }
  }
  Settings dion = defaults("dion");
  dion.momentum.reset();
  EXPECT_THAT([&] { routes(dion); }, fails_with("cannot be two-speed"));
}

TEST(Dion, HasThePublishedValue) {
  const Parameter parameter = given({2, 2}, {0, 0, 0, 0}, {3, 0, 0, 4});
  Optimizer optimizer = of_stages(parameter, -1, {stages::dion(0.95, 1, Random()), stages::descend()});
  optimizer.state().at("w.dion.basis")[0].copy_from(diagonal(2, 2, {1, 1}));
  optimizer.step();
  EXPECT_THAT(parameter.value.values(), near({1, 0, 0, 1}));
  EXPECT_THAT(optimizer.state().at("w.dion.sum").values(), near({2.85, 0, 0, 3.8}));
}

TEST(Dion, ConvergesOnThePolarFactorOfTheTopSingularValues) {
  for (const Shape& shape : {Shape{40, 70}, Shape{70, 40}, Shape{40, 40}}) {
    std::vector<float> spectrum(40), top(20, 1);
    for (int i = 0; i < 40; ++i) spectrum[i] = std::pow(0.85F, i);
    const auto turned = [&](const std::vector<float>& entries) {
      const auto rotation = [](Index size, int seed) {
        return Matrix(exact_polar(Random(seed).normal({size, size}), NullSpace::complete));
      };
      return (rotation(shape[0], 1) * Matrix(diagonal(shape[0], shape[1], entries)) * rotation(shape[1], 2))
          .tensor();
    };
    const Parameter parameter = hidden(shape);
    parameter.gradient.copy_from(turned(spectrum));
    // With β = 1, the sum stays the first gradient.
    Optimizer optimizer = of_stages(parameter, -1, {stages::dion(1, 0.5, Random()), stages::descend()});
    for (int step = 0; step < 60; ++step) {
      fill(parameter.value, 0);
      optimizer.step();
      fill(parameter.gradient, 0);
    }
    EXPECT_LT(relative_error(parameter.value, turned(top)), 1e-3) << shape.text();
  }
}

TEST(Dion, KeepsItsBasisUnderNoGradientAndTheDirectionOfRankOne) {
  const Parameter parameter{"w", Role::hidden, Tensor::zeros({20, 20}), Tensor::zeros({20, 20}), {1, 20, 20}};
  Optimizer optimizer = of_stages(parameter, -1, {stages::dion(0.95, 1, Random()), stages::descend()});
  const Tensor basis = optimizer.state().at("w.dion.basis").clone();
  optimizer.step();
  EXPECT_TRUE(same_bits(optimizer.state().at("w.dion.basis"), basis));
  fill(parameter.gradient, 1);
  optimizer.step();
  EXPECT_LT(relative_error(parameter.value, Tensor::full({20, 20}, 0.05F)), 1e-5);
}

TEST(Dion2, StepsAndShrinksOnlyTheLinesOfLargestL1Norm) {
  const Matrix wide(Tensor::of({4, 5}, {1, 1, 1, -1, 1, 3, 0, 0, 0, 0, 0, 2, -2, 0, 0, 0, 0, 0, 0, 1}));
  Matrix chosen = wide;
  for (Index j = 0; j < 5; ++j) chosen(1, j) = chosen(3, j) = 0;
  for (const bool tall : {false, true}) {
    const auto laid = [&](const Matrix& matrix) { return (tall ? transposed(matrix) : matrix).tensor(); };
    const Parameter parameter = given(laid(wide).shape(), std::vector<float>(20), laid(wide).values());
    Optimizer optimizer = of_stages(
        parameter, -1, {stages::dion2(0.95, 0.5, ns_coefficients(NsSchedule::jordan, 5)), stages::descend()});
    optimizer.step();
    EXPECT_LT(relative_error(parameter.value, laid(formulas::newton_schulz(chosen))), 1e-4);
    EXPECT_LT(relative_error(optimizer.state().at("w.dion2.sum")[0], laid(wide - 0.05 * chosen)), 1e-6);
  }
}

TEST(Dion2, AtFullRankIsMuonWithoutNesterov) {
  Settings dion = defaults("dion2"), muon = dion;
  dion.rank_fraction = 1;
  muon.optimizer = "muon";
  muon.nesterov = false;
  const Parameter first = hidden({9, 14}), second = hidden({9, 14});
  Optimizer one = started({first}, dion), other = started({second}, muon);
  run_steps(one, {first}, 5);
  run_steps(other, {second}, 5);
  EXPECT_LT(relative_error(first.value, second.value), 1e-5);
}

TEST(Muown, FollowsItsFormulas) {
  for (const double decay : {0.0, 0.3}) {
    Settings settings = defaults("muown");
    settings.lr = 0.03;
    settings.weight_decay = decay;
    const Parameter parameter = hidden({6, 10});
    Optimizer optimizer = started({parameter}, settings);
    const auto row_sums = [](const Matrix& a, const Matrix& b) {
      Matrix sums = a * transposed(b);
      for (Index i = 0; i < 36; ++i) sums.values[i] *= i % 7 == 0 ? 1 : 0;
      return sums;
    };
    const auto power = [](Matrix diagonal, double exponent) {
      for (Index i = 0; i < 6; ++i) diagonal(i, i) = std::pow(diagonal(i, i), exponent);
      return diagonal;
    };
    Matrix w(parameter.value), g = power(row_sums(w, w), 0.5), r = g;
    formulas::Momentum momentum(settings, 6, 10);
    formulas::Adam adam(settings, 6, 6);
    for (int step = 0; step < 4; ++step) {
      run_steps(optimizer, {parameter}, 1);
      const Matrix gradient(parameter.gradient), u = power(g, -1) * w, dg = row_sums(gradient, u);
      const Matrix dv = g * power(r, -1) * (gradient - dg * u);
      const Matrix v = r * u - 0.03 * 0.2 * std::sqrt(10) * formulas::newton_schulz(momentum.direction(dv));
      g = g - 0.03 * adam.direction(dg);
      r = power(row_sums(v, v), 0.5);
      w = g * power(r, -1) * v - 0.03 * decay * w;
      if (decay > 0) g = power(row_sums(w, w), 0.5);
    }
    EXPECT_LT(relative_error(parameter.value, w.tensor()), 1e-4);
  }
}

TEST(Muown, KeepsRowNormsAtItsGainsAndTurnsRowsAcrossThemselves) {
  const Parameter parameter = hidden({6, 10});
  const Tensor rows = Tensor::empty({1, 6, 1}), before = parameter.value.clone();
  draw_gradients({parameter}, 0);
  of_stages(parameter, 1, {stages::split_rows(), stages::descend()}).step();
  dot(rows, mixed(1, parameter.value, -1, before), before);
  EXPECT_LT(norm(rows), 1e-6);

  Optimizer optimizer = started({parameter}, defaults("muown"));
  run_steps(optimizer, {parameter}, 5);
  norm(rows, parameter.value);
  EXPECT_LT(relative_error(rows, optimizer.state().at("w.rows.gain")), 1e-6);
}

}  // namespace
}  // namespace gyre::optim
