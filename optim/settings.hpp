#pragma once

#include <optional>
#include <string>
#include <vector>

#include "optim/polar.hpp"
#include "optim/stages.hpp"

namespace gyre::optim {

/// The backbone of a recipe. A named optimizer is one of these, with its own defaults for the knobs.
enum class Method : std::uint8_t { adamw, mup_adam, lion, muon, anvil, dion, dion2, muown, sso, dervish };

/// What holds ‖W‖₂ to cap·√(rows/cols) under Muon.
enum class SpectralBound : std::uint8_t { none, soft, hard, sphere };

/// The knobs that only some methods have.
enum class Knob : std::uint8_t {
  adam_lr,
  base_width,
  momentum,
  nesterov,
  mona,
  newton_schulz,
  shape_scale,
  neurons,
  rank_fraction,
  masked_decay,
  spectral_bound,
  qk_clip,
  logit_bound,
  frame,
};

/// Every knob of the named optimizers. Start from `defaults`; a recipe ignores the knobs that it lacks.
struct Settings {
  std::string optimizer;
  /// Of the hidden matrices; without an Adam group, of every parameter. For Dervish, an angle in radians.
  double lr = 0;
  /// Of everything else, which goes to Adam.
  double adam_lr = 1e-3;
  /// On every matrix, at its own group's rate. Gains and biases never decay.
  double weight_decay = 0;
  DecayMode decay_mode = DecayMode::plain;
  DecayRate decay_rate = DecayRate::decoupled;
  /// None for the two-speed kind, which has its own rates.
  std::optional<double> momentum = 0.95;
  bool nesterov = true;
  /// Lion's, or Adam's wherever it is used.
  double beta1 = 0.9;
  double beta2 = 0.95;
  NsSchedule ns_schedule = NsSchedule::jordan;
  int ns_steps = 5;
  ShapeScale shape_scale = ShapeScale::keller;
  /// What Moonshot's scale aims at.
  double update_rms = moonshot_rms;
  /// Takes a projection head by head instead of whole. Dervish always does.
  bool per_head = false;
  /// Takes the q, k and v of a fused projection as three matrices.
  bool split_qkv = false;
  /// MONA's term is on if mona_beta is above 0. Alpha defaults to −1/(2(1 − beta)).
  double mona_beta = 0;
  std::optional<double> mona_alpha;
  /// NorMuon's axis.
  Neurons neurons = Neurons::none;
  double neuron_beta = 0.95;
  /// Dion's rank, or the lines that Dion2 takes, as a share of the short side.
  double rank_fraction = 1;
  SpectralBound spectral_bound = SpectralBound::none;
  /// QK-Clip's largest logit; 0 for none.
  double qk_clip = 0;
  /// Tether's bound on the attention logits; 0 for none. It reads `cap` too: see `tethered`.
  double logit_bound = 0;
  /// Dervish keeps singular values within [floor, cap], and moves them at scale_lr. Its cap may be infinite.
  double cap = 1;
  double floor = 0;
  double scale_lr = 0.01;
  /// Dervish takes the output head as a frame too.
  bool frame_head = false;
  /// The width at which µP Adam is plain Adam.
  Index base_width = 128;

  // Facts of the run: for µP Adam, for ANVIL's phases, and for random masks and Dion's first basis.
  Index width = 128;
  Index run_steps = 1000;
  std::uint64_t seed = 0;

  Method method() const;
  bool has(Knob knob) const;
  bool is_tethered() const { return has(Knob::logit_bound) && logit_bound > 0; }
  /// Whether a recipe reads `cap`.
  bool has_cap() const;
  /// With this logit bound, and with Tether's cap unless the recipe has one.
  Settings tethered(double bound) const;
  /// Refuses a value outside its range, and knobs that make no sense together, with the reason.
  void validate() const;
};

std::vector<std::string> optimizer_names();
/// Refuses an unknown name, listing the known ones.
Settings defaults(std::string_view optimizer);

}  // namespace gyre::optim
