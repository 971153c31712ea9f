#pragma once

#include <optional>
#include <string>
#include <vector>

#include "optim/optimizer.hpp"
#include "optim/polar.hpp"
#include "optim/stages.hpp"

namespace gyre::optim {

/// Every knob of the named optimizers. Start from `defaults`; a recipe ignores the knobs of the others.
struct Settings {
  std::string optimizer;
  /// Of the hidden matrices; under adamw, of every parameter. For Dervish, an angle in radians.
  double lr = 0;
  /// Of everything else, which goes to Adam.
  double adam_lr = 1e-3;
  /// Decoupled: W ← (1 − rate·decay)·W at each group's own rate. Gains and biases never decay.
  double weight_decay = 0;
  double momentum = 0.95;
  bool nesterov = true;
  /// Adam's, wherever it is used.
  double beta1 = 0.9;
  double beta2 = 0.95;
  NsSchedule ns_schedule = NsSchedule::jordan;
  int ns_steps = 5;
  ShapeScale shape_scale = ShapeScale::keller;
  /// MONA's term, for muon, mona and dervish: on if mona_beta is above 0. Alpha defaults to −1/(2(1 − beta)).
  double mona_beta = 0;
  std::optional<double> mona_alpha;
  /// Dervish keeps singular values within [floor, cap], and moves them at scale_lr. The cap may be infinite.
  double cap = 1;
  double floor = 0;
  double scale_lr = 0.01;
  /// Dervish takes the output head as a frame too.
  bool frame_head = false;

  /// Refuses a value outside its range, naming it.
  void validate() const;
};

/// adamw, muon, mona, dervish.
std::vector<std::string> optimizer_names();
/// Refuses an unknown name, listing the known ones.
Settings defaults(std::string_view optimizer);

Recipe adamw(const Settings& settings, double rate);
Recipe muon(const Settings& settings);
Recipe dervish(const Settings& settings);

/// Hidden matrices to the named optimizer, and the rest to Adam.
Routes routes(const Settings& settings);

}  // namespace gyre::optim
