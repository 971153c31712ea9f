#pragma once

#include <optional>
#include <vector>

#include "core/random.hpp"
#include "optim/arithmetic.hpp"
#include "optim/polar.hpp"
#include "optim/stage.hpp"

// The stages that recipes are made of. W is the weight, D the update's direction and η its rate.

namespace gyre::optim {

/// How Muon's step grows with a matrix of rows × cols.
enum class ShapeScale : std::uint8_t {
  mup,       ///< √(rows/cols)
  keller,    ///< √max(1, rows/cols)
  moonshot,  ///< rms·√max(rows, cols), which gives a polar factor that RMS
};

/// About that of AdamW's updates.
inline constexpr double moonshot_rms = 0.2;

double shape_factor(ShapeScale rule, Index rows, Index cols, double rms = moonshot_rms);

/// Which entries of a weight decay.
enum class DecayMode : std::uint8_t {
  plain,     ///< All.
  cautious,  ///< Those that the step does not move away from zero (arXiv:2510.12402).
  random,    ///< As many on average, drawn at random: the control for `cautious`.
};

/// The share of an entry that a step's decay takes.
enum class DecayRate : std::uint8_t {
  decoupled,  ///< η·strength, whatever the update's scale
  scheduled,  ///< η·strength·the schedule's factor
  squared,    ///< η²·strength·the update's scale, as in modded-nanogpt
};

struct DecayOptions {
  double strength = 0;
  DecayMode mode = DecayMode::plain;
  DecayRate rate = DecayRate::decoupled;
  Random random{0};
  /// A buffer that the mask reads in place of D.
  std::string guide;

  double share_of_weight(const Update& update) const;
};

/// What NorMuon takes for a matrix's neurons.
enum class Neurons : std::uint8_t {
  none,
  rows,
  columns,
  long_side,  ///< Whichever there are more of; rows if it is square.
};

/// cap·√(rows/cols): the spectral norm at which a matrix multiplies RMS norms by at most `cap`.
double spectral_radius(double cap, const Tensor& matrices);
/// The least α with which x − αx³ and then x + αx³ take [0, reach] into [0, cap]; past a reach of 1.3·cap, the
/// α that takes it lowest.
double soft_cap_strength(double reach, double cap);

struct TetherOptions {
  /// On the size of every attention logit, for every input.
  double logit_bound;
  /// On the spectral norm of each hidden matrix, head by head. It may be infinite.
  double cap;
  /// Whether the recipe is for those matrices.
  bool caps_matrices = false;
  /// Dervish holds them all to the cap itself, so the gains have to give way for the bound.
  bool has_frames = false;
};

namespace stages {

/// D ← m̂/(√v̂ + ε), from averages of D and D².
Stage adam(const AdamOptions& options = {});
/// D ← sign(β₁M + (1 − β₁)D), and then M ← β₂M + (1 − β₂)·the old D.
Stage lion(double beta1, double beta2);
/// MONA (arXiv:2605.26842): D ← D + αA, where A averages the changes of D from step to step.
Stage mona(double beta, double alpha);
/// M ← βM + (1 − β)D; then D ← (1 − β)D + βM under Nesterov's rule, else D ← M.
Stage momentum(double beta, bool nesterov);
/// ANVIL's momentum, which warms up, then blends a fast and a slow average, and cools down at the run's end.
/// Without a run's length, its phases are those of 1000 steps, and the last never comes.
Stage two_speed_momentum(bool nesterov, std::optional<Index> run_steps = {});
/// D ← Newton-Schulz(D/‖D‖_F), matrix by matrix.
Stage orthogonalize(const std::vector<Quintic>& steps);
/// Multiplies the update's scale by the rule's factor.
Stage shape_scale(ShapeScale rule, double rms = moonshot_rms);
/// Multiplies the update's scale, for the parameters whose names end so.
Stage scale_step(double factor, const std::string& name_ending = "");
/// Takes a share off W's entries, or off some.
Stage decay(const DecayOptions& options);
/// W ← W − η·scale·D.
Stage descend();

// Rows.

/// NorMuon (arXiv:2510.05491): divides each neuron of D by its running RMS, and restores ‖D‖_F. Neurons of one
/// entry are left alone, since this would give them sign descent.
Stage normalize_neurons(Neurons axis, double beta);
/// Muown (arXiv:2605.10797) keeps each row as g·V/‖V‖. This splits D into the gradients of g and of V.
Stage split_rows();
/// V ← V − η·scale·D, Adam on g, and W from them, less η·decay·W.
Stage join_rows(const AdamOptions& adam, double decay);
/// QK-Clip (arXiv:2507.20534): shrinks the logits of each head that passed the limit in this step's batch to
/// it.
Stage qk_clip(double limit);

// Low rank. Each owns a sum of the gradients, and leaves β of the part that it steps along.

/// Dion: D ← one round of power iteration toward the sum's polar factor, at a lower rank.
Stage dion(double beta, double fraction, Random random);
/// Dion2: D ← Newton-Schulz of the sum's rows, laid wide, with the largest L1 norms; zero in the others.
Stage dion2(double beta, double fraction, const std::vector<Quintic>& steps);

// Bounds on ‖W‖₂, at spectral_radius(cap).

/// After a step along a D of norm at most `peak`, two cubics bring W back inside (arXiv:2507.13338).
Stage soft_cap(double cap, double peak, const DecayOptions& decay);
/// σ ← min(σ, radius) for each singular value of W, by Newton-Schulz.
Stage hard_cap(double cap);
/// Scales W to the radius, and finds its top singular vectors u and v.
Stage to_sphere(double cap);
/// D ← Newton-Schulz(D/‖D‖_F + νuvᵀ), with the ν that makes uᵀDv zero (arXiv:2601.08393).
Stage orthogonalize_along_sphere(const std::vector<Quintic>& steps);

/// Caps each factor of the attention logits, so that together they keep the bound. That needs this stage in the
/// recipes of the hidden matrices, the gains and the biases.
Stage tether(const TetherOptions& options);

// A frame: each matrix, laid wide, is kept as W = diag(s)·Q with QQᵀ = I, so its singular values are s.

struct ScaleOptions {
  float floor = 0;
  float cap = 1;
  /// Of Adam and of the decay, before the schedule's factor.
  float rate = 0.01F;
  double decay = 0;
  AdamOptions adam;
};

/// Owns s and Q, and splits D into their gradients: the row sums of D ⊙ Q, and D ← diag(s)·D. Projects W to its
/// polar factor, scaled by its row norms within [floor, cap].
Stage split_frame(const ScaleOptions& options);
/// D ← D − ½(DQᵀ + QDᵀ)Q: the part of D that turns Q without stretching it.
Stage tangent();
/// Q ← the polar factor of Q − ηD, for a D that `tangent` made from a matrix of norm at most `peak`.
Stage retract(double peak);
/// Adam and decay on s, which then returns to [floor, cap].
Stage step_scales(const ScaleOptions& options);
/// W ← diag(s)·Q.
Stage compose_frame();

}  // namespace stages
}  // namespace gyre::optim
