#include "optim/diagnostics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "optim/arithmetic.hpp"
#include "optim/svd.hpp"

namespace gyre::optim {
namespace {

double stable_rank(const std::vector<double>& sigma) {
  if (sigma.front() == 0) return 0;
  return std::inner_product(sigma.begin(), sigma.end(), sigma.begin(), 0.0) / (sigma.front() * sigma.front());
}

double effective_rank(const std::vector<double>& sigma) {
  const double total = std::accumulate(sigma.begin(), sigma.end(), 0.0);
  if (total == 0) return 0;
  double entropy = 0;
  for (const double value : sigma) {
    if (value > 0) entropy -= value / total * std::log(value / total);
  }
  return std::exp(entropy);
}

/// The largest cosine between two rows.
double orthonormality_error(const Gram& gram) {
  double largest_square = 0;
  for (Index i = 0; i < gram.size(); ++i) {
    for (Index j = 0; j < i; ++j) {
      const double lengths = gram(i, i) * gram(j, j);
      if (lengths > 0) largest_square = std::max(largest_square, gram(i, j) * gram(i, j) / lengths);
    }
  }
  return std::sqrt(largest_square);
}

std::vector<Spectrum> spectra_of_all(const std::vector<Parameter>& parameters) {
  std::vector<Spectrum> result;
  std::vector<Tensor> matrices;
  for (const Parameter& parameter : parameters) {
    require(parameter.value.size() > 0, "spectra: {} is empty", parameter.name);
    const Tensor value = parameter.value.to(Device::cpu);
    if (!std::isfinite(norm(value))) throw Diverged(fmt::format("{} is not finite", parameter.name));
    const MatrixView view = parameter.per_head();
    for (Index i = 0; i < view.count; ++i) {
      result.push_back({parameter.name, i, view.rows, view.cols});
      matrices.push_back(value.reshape(view.shape())[i]);
    }
  }
  parallel_for(std::ssize(matrices), [&](Index i) {
    const Gram gram(matrices[i]);
    const std::vector<double> sigma = gram.singular_values();
    result[i].largest = sigma.front();
    result[i].smallest = sigma.back();
    result[i].stable_rank = stable_rank(sigma);
    result[i].effective_rank = effective_rank(sigma);
    result[i].orthonormality_error = orthonormality_error(gram);
  });
  return result;
}

}  // namespace

std::vector<Spectrum> spectra(const Parameter& parameter) { return spectra_of_all({parameter}); }

std::vector<Spectrum> hidden_spectra(const std::vector<Parameter>& parameters) {
  std::vector<Parameter> hidden = parameters;
  std::erase_if(hidden, [](const Parameter& parameter) { return !is_hidden_matrix(parameter.role); });
  return spectra_of_all(hidden);
}

SpectralSummary summarize(const std::vector<Spectrum>& spectra) {
  if (spectra.empty()) return {};
  SpectralSummary summary{.spectral_min = spectra.front().smallest};
  for (const Spectrum& spectrum : spectra) {
    summary.spectral_max = std::max(summary.spectral_max, spectrum.largest);
    summary.spectral_min = std::min(summary.spectral_min, spectrum.smallest);
    summary.stable_rank += spectrum.stable_rank / spectra.size();
    summary.effective_rank += spectrum.effective_rank / spectra.size();
    summary.orthonormality_error = std::max(summary.orthonormality_error, spectrum.orthonormality_error);
  }
  return summary;
}

}  // namespace gyre::optim
