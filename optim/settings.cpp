#include "optim/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace gyre::optim {
namespace {

constexpr double largest_f32 = std::numeric_limits<float>::max();
constexpr double tether_cap = 3;

struct NamedOptimizer {
  Method method;
  Settings defaults;
};

// docs/family.md gives each one's source, and how its rate was chosen.
const std::vector<NamedOptimizer>& named_optimizers() {
  static const std::vector<NamedOptimizer> table{
      {Method::adamw, {.optimizer = "adamw", .lr = 1e-3}},
      {Method::mup_adam, {.optimizer = "mupadam", .lr = 0.002}},
      {Method::lion, {.optimizer = "lion", .lr = 0.0008, .beta2 = 0.99}},
      {Method::muon, {.optimizer = "muon", .lr = 0.02}},
      {Method::muon, {.optimizer = "mona", .lr = 0.01, .mona_beta = 0.98}},
      {Method::muon, {.optimizer = "normuon", .lr = 0.02, .neurons = Neurons::rows}},
      {Method::anvil,
       {.optimizer = "anvil",
        .lr = 0.023,
        .weight_decay = 2.25,
        .decay_mode = DecayMode::cautious,
        .decay_rate = DecayRate::squared,
        .ns_schedule = NsSchedule::anvil,
        .ns_steps = 6,
        .neurons = Neurons::long_side,
        .neuron_beta = 0.9}},
      {Method::dion, {.optimizer = "dion", .lr = 0.02, .weight_decay = 0.01, .shape_scale = ShapeScale::mup}},
      {Method::dion2,
       {.optimizer = "dion2",
        .lr = 0.02,
        .weight_decay = 0.01,
        .shape_scale = ShapeScale::mup,
        .rank_fraction = 0.25}},
      {Method::muon,
       {.optimizer = "muonclip",
        .lr = 0.016,
        .nesterov = false,
        .shape_scale = ShapeScale::moonshot,
        .qk_clip = 16}},
      {Method::muon,
       {.optimizer = "softcap",
        .lr = 0.04,
        .shape_scale = ShapeScale::mup,
        .spectral_bound = SpectralBound::soft,
        .cap = 3}},
      {Method::muon,
       {.optimizer = "hardcap",
        .lr = 0.02,
        .shape_scale = ShapeScale::mup,
        .spectral_bound = SpectralBound::hard,
        .cap = 3}},
      {Method::muon,
       {.optimizer = "muonsphere",
        .lr = 0.02,
        .momentum = 0.9,
        .shape_scale = ShapeScale::mup,
        .spectral_bound = SpectralBound::sphere}},
      {Method::sso,
       {.optimizer = "sso",
        .lr = 0.02,
        .momentum = 0.9,
        .ns_schedule = NsSchedule::polar_express,
        .ns_steps = 8}},
      {Method::muown, {.optimizer = "muown", .lr = 0.016, .shape_scale = ShapeScale::moonshot}},
      {Method::dervish, {.optimizer = "dervish", .lr = 0.0125}},
      {Method::muon,
       {.optimizer = "tether",
        .lr = 0.02,
        .momentum = std::nullopt,
        .split_qkv = true,
        .neurons = Neurons::rows,
        .logit_bound = 16,
        .cap = tether_cap}},
  };
  return table;
}

const NamedOptimizer& find_optimizer(std::string_view name) {
  for (const NamedOptimizer& named : named_optimizers()) {
    if (named.defaults.optimizer == name) return named;
  }
  refuse("optimizer must be one of {}, got '{}'", fmt::join(optimizer_names(), ", "), name);
}

void require_size(std::string_view name, double value) {
  require(value >= 0 && value <= largest_f32, "{} must be at least 0 and finite in f32, got {}", name, value);
}

void require_fraction(std::string_view name, double value) {
  require(value >= 0 && value < 1, "{} must be at least 0 and below 1, got {}", name, value);
}

void validate_ranges(const Settings& s) {
  require_size("lr", s.lr);
  require_size("adam_lr", s.adam_lr);
  require_size("scale_lr", s.scale_lr);
  require_size("weight_decay", s.weight_decay);
  require_size("floor", s.floor);
  require_size("update_rms", s.update_rms);
  require_size("qk_clip", s.qk_clip);
  require_size("logit_bound", s.logit_bound);
  require_fraction("momentum", s.momentum.value_or(0));
  require(s.momentum || s.has(Knob::nesterov) || !s.has(Knob::momentum),
          "{} has its own form of momentum, which cannot be two-speed", s.optimizer);
  require_fraction("beta1", s.beta1);
  require_fraction("beta2", s.beta2);
  require_fraction("mona_beta", s.mona_beta);
  require_fraction("neuron_beta", s.neuron_beta);
  require(std::abs(s.mona_alpha.value_or(0)) <= largest_f32, "mona_alpha must be finite in f32, got {}",
          s.mona_alpha.value_or(0));
  require(s.rank_fraction > 0 && s.rank_fraction <= 1, "rank_fraction must be above 0 and at most 1, got {}",
          s.rank_fraction);
  require(s.cap > 0, "cap must be above 0, got {}", s.cap);
  require(s.floor <= s.cap, "floor must be at most the cap of {}, got {}", s.cap, s.floor);
  require(s.base_width >= 1 && s.width >= 1, "base_width and width must be at least 1, got {} and {}",
          s.base_width, s.width);
  ns_coefficients(s.ns_schedule, s.ns_steps);
}

void validate_bound(const Settings& s) {
  const SpectralBound bound = s.method() == Method::sso     ? SpectralBound::sphere
                              : s.has(Knob::spectral_bound) ? s.spectral_bound
                                                            : SpectralBound::none;
  if (bound == SpectralBound::none) return;
  require(s.cap >= 1e-6 && s.cap <= 1e6, "a spectral bound needs a cap from 1e-6 to 1e6, got {}", s.cap);
  if (bound == SpectralBound::soft) {
    require(s.neurons == Neurons::none,
            "the soft cap needs a bound on the update's spectral norm, which normalising its neurons removes");
    require(s.decay_mode == DecayMode::plain || s.weight_decay == 0,
            "the soft cap needs plain decay: a masked one can raise the spectral norm");
  }
  if (bound == SpectralBound::sphere) {
    require(s.weight_decay == 0, "weight decay makes no sense on a sphere, where each step restores the norm");
    require(s.qk_clip == 0, "QK-Clip makes no sense on a sphere, where each step scales its heads up again");
  }
}

void validate_tether(const Settings& s) {
  if (!s.is_tethered()) return;
  require(!s.has(Knob::spectral_bound) || s.spectral_bound == SpectralBound::none,
          "a logit-bound brings its own cap on each matrix, so it takes no spectral-bound");
  const bool is_unlimited = std::isinf(s.cap) && !s.has(Knob::frame);
  require(is_unlimited || (s.cap >= 1e-6 && s.cap <= 1e6),
          "a logit-bound needs a cap from 1e-6 to 1e6{}, got {}", s.has(Knob::frame) ? "" : " or inf", s.cap);
}

/// A name must not stand for a recipe that has lost the idea it is named for.
void validate_name(const Settings& s) {
  const Settings& named = find_optimizer(s.optimizer).defaults;
  const auto require_kept = [&](bool was_on, bool is_on, std::string_view what) {
    require(is_on || !was_on, "{} needs {}, without which it is another optimizer", s.optimizer, what);
  };
  require_kept(named.mona_beta > 0, s.mona_beta > 0, "a mona-beta above 0");
  require_kept(named.neurons != Neurons::none, s.neurons != Neurons::none, "an axis of neurons");
  require_kept(named.qk_clip > 0, s.qk_clip > 0, "a qk-clip above 0");
  require_kept(named.logit_bound > 0, s.logit_bound > 0, "a logit-bound above 0");
  require_kept(named.spectral_bound != SpectralBound::none, s.spectral_bound == named.spectral_bound,
               "its own spectral-bound");
}

}  // namespace

Method Settings::method() const { return find_optimizer(optimizer).method; }

bool Settings::has(Knob knob) const {
  using enum Method;
  const auto is = [own = method()](auto... methods) { return ((own == methods) || ...); };
  switch (knob) {
    case Knob::adam_lr: return !is(adamw, mup_adam, lion);
    case Knob::base_width: return is(mup_adam);
    case Knob::momentum: return is(muon, dion, dion2, muown, sso, dervish);
    case Knob::nesterov: return is(muon, muown, sso, dervish);
    case Knob::mona: return is(muon, anvil, muown, sso, dervish);
    case Knob::newton_schulz: return is(muon, anvil, dion2, muown, sso, dervish);
    case Knob::shape_scale: return is(muon, anvil, dion, dion2, muown);
    case Knob::neurons: return is(muon, anvil);
    case Knob::rank_fraction: return is(dion, dion2);
    case Knob::spectral_bound: return is(muon);
    // These rebuild their weights from their state, which would undo a change to single entries or rows.
    case Knob::masked_decay:
    case Knob::qk_clip: return !is(muown, sso, dervish);
    case Knob::logit_bound: return !is(muown, sso);
    case Knob::frame: return is(dervish);
  }
  return false;
}

bool Settings::has_cap() const {
  if (is_tethered()) return true;
  return has(Knob::spectral_bound) ? spectral_bound != SpectralBound::none
                                   : method() == Method::sso || method() == Method::dervish;
}

Settings Settings::tethered(double bound) const {
  Settings result = *this;
  result.logit_bound = bound;
  if (!has_cap() && result.has_cap()) result.cap = tether_cap;
  return result;
}

void Settings::validate() const {
  validate_ranges(*this);
  validate_tether(*this);
  validate_bound(*this);
  validate_name(*this);
}

std::vector<std::string> optimizer_names() {
  std::vector<std::string> names;
  names.reserve(named_optimizers().size());
  for (const NamedOptimizer& named : named_optimizers()) names.push_back(named.defaults.optimizer);
  return names;
}

Settings defaults(std::string_view optimizer) { return find_optimizer(optimizer).defaults; }

}  // namespace gyre::optim
