// Every optimizer on drawn shapes, views, knobs and scales of the gradient.

#include "tests/draws.hpp"
#include "tests/optim/hostile.hpp"

namespace gyre::optim {
namespace {

using namespace test;

constexpr Index steps = 4;

bool is_on_sphere(const Settings& s) {
  return s.method() == Method::sso ||
         (s.has(Knob::spectral_bound) && s.spectral_bound == SpectralBound::sphere);
}

/// The optimizer with some knobs turned, in a combination that it accepts.
Settings drawn_settings(Draws& draw, const std::string& name) {
  for (;;) {
    Settings s = defaults(name);
    const auto turns = [&](Knob knob) { return s.has(knob) && draw.one_in(4); };
    if (draw.one_in(2)) s.lr = draw.magnitude(1e-3, 0.5);
    if (draw.one_in(3)) s.weight_decay = draw.magnitude(0.01, 1);
    if (draw.one_in(2)) s.cap = draw.magnitude(1e-3, 1e3);
    if (turns(Knob::nesterov)) s.nesterov = !s.nesterov;
    if (turns(Knob::nesterov)) s.momentum.reset();
    if (turns(Knob::mona)) s.mona_beta = 0.9;
    if (turns(Knob::neurons)) s.neurons = draw.one_of({Neurons::rows, Neurons::columns, Neurons::long_side});
    if (turns(Knob::shape_scale)) s.per_head = true;
    if (turns(Knob::shape_scale)) s.split_qkv = true;
    if (turns(Knob::rank_fraction)) s.rank_fraction = draw.magnitude(0.01, 1);
    if (turns(Knob::masked_decay)) s.decay_mode = draw.one_of({DecayMode::cautious, DecayMode::random});
    if (turns(Knob::logit_bound)) s.logit_bound = 16;
    if (turns(Knob::frame)) s.floor = s.cap * draw.magnitude(0.01, 1);
    if (turns(Knob::newton_schulz)) {
      s.ns_schedule = static_cast<NsSchedule>(draw.below(static_cast<Index>(NsSchedule::converged) + 1));
      s.ns_steps = default_steps(s.ns_schedule);
    }
    try {
      s.validate();
      return s;
    } catch (const InputError&) {
      continue;
    }
  }
}

/// A bank of fused projections with heads, any of which may number one, as may the rows and the columns.
Parameter drawn_parameter(Draws& draw) {
  const auto some = [&] { return draw.one_in(3) ? draw.between(2, 3) : 1; };
  const Index count = some(), projections = some(), heads = projections * some();
  const Shape shape{count, heads * draw.size(40 / heads), draw.size(40)};
  Parameter parameter = hidden(shape, MatrixView::expert_bank(shape), heads);
  parameter.projections = projections;
  parameter.value = draw.stream().normal(shape, draw.one_in(2) ? 0.1 : draw.magnitude(1e-6, 100));
  return parameter;
}

struct Case {
  Settings settings;
  Parameter parameter;
  DType precision;
  Random gradients;

  /// With weights of its own.
  Case copy() const {
    Case other = *this;
    other.parameter.value = parameter.value.clone();
    other.parameter.gradient = parameter.gradient.clone();
    return other;
  }
  Optimizer start() const { return started({parameter}, settings, {precision}); }
  Tensor gradient(Index step, float scale = 1) const {
    return gradients.fork(step).normal(parameter.value.shape(), scale);
  }
  void run_until(Optimizer& optimizer, Index last_step, float scale = 1) const {
    while (optimizer.steps_taken() < last_step) {
      parameter.gradient.copy_from(gradient(optimizer.steps_taken(), scale));
      optimizer.step();
    }
  }
};

class Drawn : public testing::TestWithParam<std::string> {
 protected:
  static void for_each_case(Index cases, FunctionRef<void(Case&, Draws&)> check) {
    const UseThreads use(1);
    for (Index number = 0; number < cases; ++number) {
      Draws draw(number);
      Case drawn{drawn_settings(draw, GetParam()), drawn_parameter(draw),
                 draw.one_of({DType::f32, DType::bf16}), draw.stream()};
      SCOPED_TRACE(fmt::format("{}: {} in {} heads, cap {:g} in {}", draw.origin(),
                               drawn.parameter.value.shape(), drawn.parameter.heads, drawn.settings.cap,
                               name_of(drawn.precision)));
      EXPECT_NO_THROW(check(drawn, draw));
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Named, Drawn, testing::ValuesIn(optimizer_names()),
                         [](const auto& info) { return info.param; });

/// The share by which a matrix may pass its radius after a step. Infinite where nothing is promised.
double slack_of(const Settings& s) {
  if (s.spectral_bound == SpectralBound::soft) return 1e-5;
  if (s.spectral_bound == SpectralBound::hard) return s.lr <= s.cap ? 1e-3 : INFINITY;
  if (s.neurons != Neurons::none) return INFINITY;
  // A sphere's power iteration can miss a singular value that is only a little larger than the next.
  return 0.05 + 1.1 * s.lr * largest_output(ns_coefficients(s.ns_schedule, s.ns_steps));
}

void expect_within_bound(const Case& c) {
  const Settings& s = c.settings;
  if (s.is_tethered() || s.has(Knob::frame)) {
    EXPECT_LE(largest_norm(c.parameter), s.cap * (1 + (s.has(Knob::frame) ? 5e-5 : 1e-7)));
  } else if (s.has_cap()) {
    const Tensor matrices = c.parameter.value.reshape(hidden_recipe(s).view_of(c.parameter).shape());
    for (const std::vector<double>& sigma : singular_values(matrices))
      EXPECT_LE(sigma.front() / spectral_radius(s.cap, matrices), 1 + slack_of(s));
  }
}

TEST_P(Drawn, StaysFiniteAndWithinItsBoundUnderAnyGradients) {
  for_each_case(40, [](Case& c, Draws& draw) {
    Settings& s = c.settings;
    const bool takes_any_rate =
        s.is_tethered() || s.has(Knob::frame) || s.spectral_bound == SpectralBound::soft;
    if (takes_any_rate && s.weight_decay == 0 && draw.one_in(3)) s.lr = draw.magnitude(0.5, 1e30);
    SCOPED_TRACE(fmt::format("at rate {:g}", s.lr));
    Optimizer optimizer = c.start();
    for (Index step = 0; step < steps; ++step) {
      const Tensor& gradient = c.parameter.gradient;
      draw_hostile_gradient(c.parameter, draw.below(100));
      // Its largest entry goes anywhere from 1e-30 to 1e18, whatever the last step's was.
      const double largest = draw.one_in(8) ? 0 : draw.one_of({1e-30, draw.magnitude(1e-30, 1e18), 1e18});
      const auto [low, high] = std::ranges::minmax(gradient.span());
      gradient.copy_from(times(largest / std::max({-low, high, 1e-30F}), gradient));
      optimizer.step();
      ASSERT_TRUE(std::isfinite(norm(c.parameter.value))) << "step " << step;
      for (const auto& [key, buffer] : optimizer.state()) EXPECT_TRUE(std::isfinite(norm(buffer))) << key;
      expect_within_bound(c);
    }
  });
}

// A power of four passes exactly through every sum and root, so this holds however ill-conditioned the step.
TEST_P(Drawn, IgnoresTheScaleOfItsGradients) {
  for_each_case(20, [](Case& c, Draws& draw) {
    const int least = has_epsilon(GetParam()) ? 20 : -50;
    const Case other = c.copy();
    for (const Case* each : {&std::as_const(c), &other}) {
      Optimizer optimizer = each->start();
      each->run_until(optimizer, steps, std::pow(draw.power_of_two(least, 28), 2));
    }
    EXPECT_LT(relative_error(other.parameter.value, c.parameter.value), 1e-6);
  });
}

Tensor transposed(const Tensor& matrices) {
  Tensor result = Tensor::empty({matrices.size(0), matrices.size(2), matrices.size(1)});
  kernels::on(result).map(
      {kernels::MapOp::scale, kernels::as_matrices(result), kernels::as_matrices(matrices).transposed()});
  return result;
}

TEST_P(Drawn, StepsTheTransposeAsItDoesTheMatrix) {
  if (GetParam() == "muown") GTEST_SKIP() << "Muown treats rows and columns differently";
  for_each_case(20, [](Case& c, Draws&) {
    const Index rows = c.parameter.view.rows, cols = c.parameter.view.cols;
    if (rows == cols) return;  // Both would count as wide.
    Settings& s = c.settings;
    c.precision = DType::f32;
    c.parameter.heads = c.parameter.projections = 1;
    s.shape_scale = is_on_sphere(s) ? ShapeScale::mup : ShapeScale::moonshot;
    if (s.decay_mode == DecayMode::random) s.decay_mode = DecayMode::cautious;
    // The hard cap rounds in proportion to its radius, however small the weights.
    if (s.spectral_bound == SpectralBound::hard) s.cap = std::min(s.cap, 3.0);

    Case turned = c;
    turned.parameter =
        hidden({c.parameter.view.count, cols, rows}, MatrixView{c.parameter.view.count, cols, rows});
    turned.parameter.value = transposed(c.parameter.value);
    if (s.neurons == Neurons::rows) turned.settings.neurons = Neurons::columns;
    if (s.neurons == Neurons::columns) turned.settings.neurons = Neurons::rows;
    // The same radius.
    if (is_on_sphere(s) || s.spectral_bound != SpectralBound::none) turned.settings.cap *= 1.0 * rows / cols;

    Optimizer optimizer = c.start(), other = turned.start();
    for (Index step = 0; step < steps; ++step) {
      c.run_until(optimizer, step + 1);
      turned.parameter.gradient.copy_from(transposed(c.parameter.gradient));
      other.step();
    }
    EXPECT_LT(relative_error(transposed(turned.parameter.value), c.parameter.value), 1e-4);
  });
}

TEST_P(Drawn, ContinuesFromSavedOrLentStateWithTheSameBits) {
  for_each_case(15, [](Case& c, Draws& draw) {
    const auto scale = static_cast<float>(draw.magnitude(1e-30, 1e18));
    Optimizer whole = c.start();
    c.run_until(whole, draw.below(steps), scale);

    const Case restored = c.copy(), lent = c.copy();
    Optimizer first({restored.parameter}, routes(c.settings), {c.precision});
    first.restore(whole.state(), whole.steps_taken());
    const auto lender = [&](const std::string& name, const std::string& key, const Shape&) {
      return whole.state().at(name + "." + key).clone();
    };
    Optimizer second({lent.parameter}, routes(c.settings),
                     {.precision = c.precision, .lender = lender, .steps_taken = whole.steps_taken()});

    c.run_until(whole, steps, scale);
    restored.run_until(first, steps, scale);
    lent.run_until(second, steps, scale);
    EXPECT_TRUE(snapshot({restored.parameter}, first) == snapshot({c.parameter}, whole));
    EXPECT_TRUE(snapshot({lent.parameter}, second) == snapshot({c.parameter}, whole));
  });
}

}  // namespace
}  // namespace gyre::optim
