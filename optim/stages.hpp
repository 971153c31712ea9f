#pragma once

#include <vector>

#include "optim/arithmetic.hpp"
#include "optim/polar.hpp"
#include "optim/stage.hpp"

// The stages that recipes are made of. W is the weight, D the update's direction and η its rate.

namespace gyre::optim {

/// How Muon's step grows with a matrix of rows × cols.
enum class ShapeScale : std::uint8_t {
  mup,       ///< √(rows/cols)
  keller,    ///< √max(1, rows/cols)
  moonshot,  ///< 0.2·√max(rows, cols)
};

double shape_factor(ShapeScale rule, Index rows, Index cols);

namespace stages {

/// D ← m̂/(√v̂ + ε), from averages of D and D².
Stage adam(const AdamOptions& options = {});
/// MONA (arXiv:2605.26842): D ← D + αA, where A averages the changes of D from step to step.
Stage mona(double beta, double alpha);
/// M ← βM + (1 − β)D; then D ← (1 − β)D + βM under Nesterov's rule, else D ← M.
Stage momentum(double beta, bool nesterov);
/// D ← Newton-Schulz(D/‖D‖_F), matrix by matrix.
Stage orthogonalize(const std::vector<Quintic>& steps);
/// Multiplies the update's scale by the rule's factor.
Stage shape_scale(ShapeScale rule);
/// W ← (1 − η·strength)·W, whatever the update's scale.
Stage decay(double strength);
/// W ← W − η·scale·D.
Stage descend();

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
