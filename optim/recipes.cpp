#include "optim/recipes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace gyre::optim {
namespace {

constexpr double largest_f32 = std::numeric_limits<float>::max();

struct NamedOptimizer {
  std::string_view name;
  /// For the hidden matrices. Without one, AdamW takes every parameter at `lr`.
  Recipe (*recipe)(const Settings&);
  double lr;
  double mona_beta = 0;
};

constexpr std::array<NamedOptimizer, 4> named_optimizers{{
    {"adamw", nullptr, 1e-3},
    {"muon", muon, 0.02},
    {"mona", muon, 0.01, 0.98},
    {"dervish", dervish, 0.0125},
}};

const NamedOptimizer& find_optimizer(std::string_view name) {
  const auto* found = std::ranges::find(named_optimizers, name, &NamedOptimizer::name);
  if (found == named_optimizers.end()) {
    refuse("optimizer must be one of {}, got '{}'", fmt::join(optimizer_names(), ", "), name);
  }
  return *found;
}

void require_size(std::string_view name, double value) {
  require(value >= 0 && value <= largest_f32, "{} must be at least 0 and finite in f32, got {}", name, value);
}

void require_fraction(std::string_view name, double value) {
  require(value >= 0 && value < 1, "{} must be at least 0 and below 1, got {}", name, value);
}

/// Puts MONA's term, if it is on, ahead of the momentum.
Recipe with_mona(const Settings& settings, Recipe recipe) {
  if (settings.mona_beta == 0) return recipe;
  const double alpha = settings.mona_alpha.value_or(-1 / (2 * (1 - settings.mona_beta)));
  recipe.stages.insert(std::ranges::find(recipe.stages, "momentum", &Stage::name),
                       stages::mona(settings.mona_beta, alpha));
  return recipe;
}

}  // namespace

void Settings::validate() const {
  find_optimizer(optimizer);
  require_size("lr", lr);
  require_size("adam_lr", adam_lr);
  require_size("scale_lr", scale_lr);
  require_size("weight_decay", weight_decay);
  require_size("floor", floor);
  require_fraction("momentum", momentum);
  require_fraction("beta1", beta1);
  require_fraction("beta2", beta2);
  require_fraction("mona_beta", mona_beta);
  require(std::abs(mona_alpha.value_or(0)) <= largest_f32, "mona_alpha must be finite in f32, got {}",
          mona_alpha.value_or(0));
  require(cap > 0, "cap must be above 0, got {}", cap);
  require(floor <= cap, "floor must be at most the cap of {}, got {}", cap, floor);
  ns_coefficients(ns_schedule, ns_steps);
}

std::vector<std::string> optimizer_names() {
  std::vector<std::string> names(named_optimizers.size());
  std::ranges::transform(named_optimizers, names.begin(), &NamedOptimizer::name);
  return names;
}

Settings defaults(std::string_view optimizer) {
  const NamedOptimizer& named = find_optimizer(optimizer);
  return {.optimizer = std::string(named.name), .lr = named.lr, .mona_beta = named.mona_beta};
}

Recipe adamw(const Settings& settings, double rate) {
  return {.name = "adamw",
          .rate = static_cast<float>(rate),
          .stages = {
              stages::adam({settings.beta1, settings.beta2}),
              stages::decay(settings.weight_decay),
              stages::descend(),
          }};
}

Recipe muon(const Settings& settings) {
  return with_mona(settings,
                   {.name = settings.mona_beta > 0 ? "mona" : "muon",
                    .rate = static_cast<float>(settings.lr),
                    .stages = {
                        stages::momentum(settings.momentum, settings.nesterov),
                        stages::orthogonalize(ns_coefficients(settings.ns_schedule, settings.ns_steps)),
                        stages::shape_scale(settings.shape_scale),
                        stages::decay(settings.weight_decay),
                        stages::descend(),
                    }});
}

Recipe dervish(const Settings& settings) {
  const std::vector<Quintic> steps = ns_coefficients(settings.ns_schedule, settings.ns_steps);
  const stages::ScaleOptions scales{.floor = static_cast<float>(settings.floor),
                                    .cap = static_cast<float>(settings.cap),
                                    .rate = static_cast<float>(settings.scale_lr),
                                    .decay = settings.weight_decay,
                                    .adam = {settings.beta1, settings.beta2}};
  return with_mona(settings, {.name = "dervish",
                              .rate = static_cast<float>(settings.lr),
                              .per_head = true,
                              .stages = {
                                  stages::split_frame(scales),
                                  stages::momentum(settings.momentum, settings.nesterov),
                                  stages::tangent(),
                                  stages::orthogonalize(steps),
                                  stages::tangent(),
                                  stages::retract(largest_output(steps)),
                                  stages::step_scales(scales),
                                  stages::compose_frame(),
                              }});
}

Routes routes(const Settings& settings) {
  settings.validate();
  const auto hidden_recipe = find_optimizer(settings.optimizer).recipe;
  const double adam_rate = hidden_recipe == nullptr ? settings.lr : settings.adam_lr;
  Settings without_decay = settings;
  without_decay.weight_decay = 0;

  const Recipe for_matrices = adamw(settings, adam_rate), for_vectors = adamw(without_decay, adam_rate);
  const Recipe hidden = hidden_recipe == nullptr ? for_matrices : hidden_recipe(settings);
  return {{Role::hidden, hidden},
          {Role::input, hidden},
          {Role::embedding, for_matrices},
          {Role::head, settings.frame_head && hidden.is_bounded() ? hidden : for_matrices},
          {Role::gain, for_vectors},
          {Role::bias, for_vectors}};
}

}  // namespace gyre::optim
