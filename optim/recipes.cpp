#include "optim/recipes.hpp"

namespace gyre::optim {
namespace {

using Stages = std::vector<Stage>;

std::vector<Quintic> steps_of(const Settings& s) { return ns_coefficients(s.ns_schedule, s.ns_steps); }

Stage momentum_of(const Settings& s) {
  return s.momentum ? stages::momentum(*s.momentum, s.nesterov) : stages::two_speed_momentum(s.nesterov);
}

DecayOptions decay_of(const Settings& s) {
  if (!s.has(Knob::masked_decay)) return {s.weight_decay};
  return {s.weight_decay, s.decay_mode, s.decay_rate, Random(s.seed).fork("decay")};
}

Stages adamw_stages(const Settings& s) {
  return {stages::adam({s.beta1, s.beta2}), stages::decay(decay_of(s)), stages::descend()};
}

Stages lion(const Settings& s) {
  return {stages::lion(s.beta1, s.beta2), stages::decay(decay_of(s)), stages::descend()};
}

Stages muon(const Settings& s) {
  return {momentum_of(s), stages::orthogonalize(steps_of(s)), stages::shape_scale(s.shape_scale, s.update_rms),
          stages::decay(decay_of(s)), stages::descend()};
}

Stages anvil(const Settings& s) {
  DecayOptions decay = decay_of(s);
  decay.guide = "momentum.slow";
  return {stages::two_speed_momentum(/*nesterov=*/true, s.run_steps),
          stages::orthogonalize(steps_of(s)),
          stages::shape_scale(s.shape_scale, s.update_rms),
          stages::scale_step(2, "mlp.down.weight"),
          stages::decay(decay),
          stages::descend()};
}

Stages dion(const Settings& s) {
  const double kept = s.momentum.value();
  return {s.method() == Method::dion ? stages::dion(kept, s.rank_fraction, Random(s.seed).fork("dion"))
                                     : stages::dion2(kept, s.rank_fraction, steps_of(s)),
          stages::shape_scale(s.shape_scale, s.update_rms), stages::decay(decay_of(s)), stages::descend()};
}

Stages muown(const Settings& s) {
  return {stages::split_rows(), momentum_of(s), stages::orthogonalize(steps_of(s)),
          stages::shape_scale(s.shape_scale, s.update_rms),
          stages::join_rows({s.beta1, s.beta2}, s.weight_decay)};
}

Stages sso(const Settings& s) {
  return {momentum_of(s),
          stages::to_sphere(s.cap),
          stages::orthogonalize_along_sphere(steps_of(s)),
          stages::shape_scale(ShapeScale::mup),
          stages::scale_step(s.cap),
          stages::descend()};
}

Stages dervish(const Settings& s) {
  const stages::ScaleOptions scales{.floor = static_cast<float>(s.floor),
                                    .cap = static_cast<float>(s.cap),
                                    .rate = static_cast<float>(s.scale_lr),
                                    .decay = s.weight_decay,
                                    .adam = {s.beta1, s.beta2}};
  return {stages::split_frame(scales), momentum_of(s),
          stages::tangent(),           stages::orthogonalize(steps_of(s)),
          stages::tangent(),           stages::retract(largest_output(steps_of(s))),
          stages::step_scales(scales), stages::compose_frame()};
}

Stages backbone(const Settings& s) {
  switch (s.method()) {
    case Method::adamw:
    case Method::mup_adam: return adamw_stages(s);
    case Method::lion: return lion(s);
    case Method::muon: return muon(s);
    case Method::anvil: return anvil(s);
    case Method::dion:
    case Method::dion2: return dion(s);
    case Method::muown: return muown(s);
    case Method::sso: return sso(s);
    case Method::dervish: return dervish(s);
  }
  return {};
}

void add_spectral_bound(Recipe& recipe, const Settings& s) {
  if (s.spectral_bound == SpectralBound::soft) {
    recipe.stages.push_back(stages::soft_cap(s.cap, largest_output(steps_of(s)), decay_of(s)));
  } else if (s.spectral_bound == SpectralBound::hard) {
    recipe.stages.push_back(stages::hard_cap(s.cap));
  } else if (s.spectral_bound == SpectralBound::sphere) {
    recipe.insert_before("descend", stages::to_sphere(s.cap));
    recipe.insert_before("descend", stages::scale_step(s.cap));
  }
}

void add_qk_clip(Recipe& recipe, const Settings& s) {
  if (s.has(Knob::qk_clip) && s.qk_clip > 0) recipe.stages.push_back(stages::qk_clip(s.qk_clip));
}

void add_tether(Recipe& recipe, const Settings& s, Role role) {
  const bool is_matrix = is_hidden_matrix(role), has_frames = s.has(Knob::frame);
  if (s.is_tethered() && !(is_matrix && has_frames))
    recipe.stages.push_back(stages::tether({s.logit_bound, s.cap, is_matrix, has_frames}));
}

/// For a role outside the hidden matrices.
Recipe side_recipe(const Settings& s) {
  if (!s.has(Knob::adam_lr))
    return {.name = s.optimizer, .rate = static_cast<float>(s.lr), .stages = backbone(s)};
  return adamw(s, s.adam_lr);
}

/// µP: where the fan-in is k times the base's, the rate is η/k, and the decay of a step stays the same.
Settings for_growing_fan_in(Settings s) {
  if (s.method() != Method::mup_adam) return s;
  const double growth = static_cast<double>(s.width) / static_cast<double>(s.base_width);
  s.lr /= growth;
  s.weight_decay *= growth;
  return s;
}

}  // namespace

Recipe adamw(const Settings& settings, double rate) {
  return {.name = "adamw", .rate = static_cast<float>(rate), .stages = adamw_stages(settings)};
}

Recipe hidden_recipe(const Settings& s) {
  Recipe recipe{.name = s.optimizer,
                .rate = static_cast<float>(s.lr),
                .per_head = s.has(Knob::frame) || s.per_head,
                .stages = backbone(s),
                .per_projection = s.has(Knob::shape_scale) && s.split_qkv};
  if (s.has(Knob::mona) && s.mona_beta > 0) {
    recipe.insert_before("momentum",
                         stages::mona(s.mona_beta, s.mona_alpha.value_or(-1 / (2 * (1 - s.mona_beta)))));
  }
  if (s.has(Knob::neurons) && s.neurons != Neurons::none) {
    recipe.insert_before("shape_scale", stages::normalize_neurons(s.neurons, s.neuron_beta));
  }
  if (s.has(Knob::spectral_bound)) add_spectral_bound(recipe, s);
  add_qk_clip(recipe, s);
  add_tether(recipe, s, Role::hidden);
  return recipe;
}

Routes routes(const Settings& settings) {
  settings.validate();
  Settings without_decay = settings;
  without_decay.weight_decay = 0;
  const Settings grown = for_growing_fan_in(settings);

  Recipe for_gains = side_recipe(without_decay), for_biases = for_gains;
  add_qk_clip(for_biases, settings);
  add_tether(for_gains, settings, Role::gain);
  add_tether(for_biases, settings, Role::bias);
  const bool frames_head = settings.has(Knob::frame) && settings.frame_head;
  return {{Role::hidden, hidden_recipe(grown)},
          {Role::input, hidden_recipe(settings)},
          {Role::embedding, side_recipe(settings)},
          {Role::head, frames_head ? hidden_recipe(settings) : side_recipe(grown)},
          {Role::gain, for_gains},
          {Role::bias, for_biases}};
}

}  // namespace gyre::optim
