#pragma once

#include "kernels/kernels.hpp"

// A parameter's whole optimizer step as one kernel's operands. A backend may offer to run a list of them at
// once; the stages in optim/ define what they mean. Every buffer is dense f32.

namespace gyre::kernels {

/// mean ← keep·mean + rate·sample. Without a buffer, it is left out.
struct Average {
  float* mean = nullptr;
  float keep = 0, rate = 0;

  static Average of(float* mean, double beta) {
    return {mean, static_cast<float>(beta), static_cast<float>(1 - beta)};
  }
};

/// Of a direction and of its two averages, in what the momentum hands on.
struct Shares {
  float own = 0, momentum = 1, slow = 0;
};

/// Dervish's W = diag(s)·Q, laid wide.
struct Frame {
  /// Q, shaped as the weight, and s.
  float* basis = nullptr;
  float* scales = nullptr;
  float floor = 0, cap = 0;
  DType tangent_precision = DType::f32;
  /// Q − turn·U goes through `retraction` in f32: `long_rounds` times from its normalised form, and once more.
  float turn = 0;
  std::span<const Quintic> retraction;
  int long_rounds = 0;
};

struct FusedStep {
  /// With G the gradient, M the momentum's result and P the projection on Q's tangent space:
  enum class Rule : std::uint8_t {
    adam,     ///< W ← keep·W − rate·Adam(G)
    muon,     ///< W ← keep·W − rate·NS(M(G))
    dervish,  ///< U = P(NS(P(M(diag(s)·G)))), and s ← keep·s − rate·Adam(the row sums of G ⊙ Q)
  };

  Rule rule;
  View weight;
  const float* gradient;
  /// If present, one number on the device that multiplies the gradient.
  const float* gradient_factor = nullptr;
  /// With keep = 0, the old weight is not read.
  float keep = 1, rate = 0;
  /// Only its averages and its settings.
  Adam adam{};

  /// MONA, ahead of the momentum: G ← G + mona_share·(G − the average of the earlier ones).
  Average mona;
  float mona_share = 0;
  Average momentum, slow;
  Shares shares;

  /// As in NewtonSchulz.
  std::span<const Quintic> steps;
  DType precision = DType::f32;
  bool normalize = true;

  /// NorMuon, under Muon's rule: each row of NS's result is divided by the root of this average of its mean
  /// square, and the whole is scaled back to its Frobenius norm.
  Average neurons;

  Frame frame;
};

}  // namespace gyre::kernels
