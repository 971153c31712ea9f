#pragma once

#include <string>
#include <vector>

#include "core/parameter.hpp"

namespace gyre::optim {

/// One matrix of a parameter, taken head by head.
struct Spectrum {
  std::string parameter;
  /// Which of the parameter's matrices. For a fused qkv: the q heads, then k, then v.
  Index matrix;
  Index rows, cols;
  double largest, smallest;
  /// Σσ²/σ²_max; 0 for a zero matrix, as is the next.
  double stable_rank;
  /// exp of the entropy of σ/Σσ.
  double effective_rank;
  /// Laid wide, with rows scaled to length 1: the largest entry of |WWᵀ − I|. Zero rows are left out.
  double orthonormality_error;
};

/// Throws Diverged, with its name, if the parameter is not finite.
std::vector<Spectrum> spectra(const Parameter& parameter);
/// Of every parameter with the hidden role.
std::vector<Spectrum> hidden_spectra(const std::vector<Parameter>& parameters);

/// Extremes of the singular values and of the error, and means of the ranks.
struct SpectralSummary {
  double spectral_max, spectral_min, stable_rank, effective_rank, orthonormality_error;
};

SpectralSummary summarize(const std::vector<Spectrum>& spectra);

}  // namespace gyre::optim
