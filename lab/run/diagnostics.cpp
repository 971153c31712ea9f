#include "lab/run/diagnostics.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "optim/diagnostics.hpp"
#include "optim/logit_bound.hpp"

namespace gyre::lab {
namespace {

/// The loss and the spectra, followed by what this kind of model adds.
Metrics metrics_of(const Model& model, const Score& score, const NamedNumbers& own) {
  const optim::SpectralSummary spectra = optim::summarize(optim::hidden_spectra(model.parameters().all()));
  Metrics metrics{{
      {"val_nll", score.nll},
      {"spectral_max", spectra.spectral_max},
      {"spectral_min", spectra.spectral_min},
      {"stable_rank", spectra.stable_rank},
      {"effective_rank", spectra.effective_rank},
      {"orthonormality_error", spectra.orthonormality_error},
  }};
  metrics.values.insert(metrics.values.end(), own.begin(), own.end());
  return metrics;
}

}  // namespace

Metrics diagnose(const Transformer& model, const Split& validation, DType precision) {
  const Score text = score(model, validation.tokens, model.config().context, precision);
  double attention_bound = 0;
  for (const std::vector<double>& heads : attention_logit_bounds(model)) {
    attention_bound = std::max(attention_bound, std::ranges::max(heads));
  }
  Metrics metrics = metrics_of(model, text,
                               {
                                   {"attn_logit_max", text.attention_logit_max},
                                   {"attn_logit_bound", attention_bound},
                                   {"attn_entropy", text.attention_entropy},
                                   {"output_logit_max", text.output_logit_max},
                                   {"output_logit_rms", text.output_logit_rms},
                                   {"output_logit_bound", output_logit_bound(model)},
                               });
  if (!text.expert_loads.empty()) {
    metrics.values.emplace_back("expert_load_max", std::ranges::max(text.expert_loads));
    metrics.values.emplace_back("expert_load_min", std::ranges::min(text.expert_loads));
  }
  if (!validation.answers.empty()) {
    metrics.values.emplace_back("probe_accuracy", probe_accuracy(model, validation, precision));
  }
  return metrics;
}

Metrics diagnose(const Classifier& model, const Images& validation, const ImageFormat& format,
                 DType precision) {
  const Score images = score(model, validation, format, precision);
  return metrics_of(model, images,
                    {{"val_accuracy", images.accuracy},
                     {"output_logit_max", images.output_logit_max},
                     {"output_logit_rms", images.output_logit_rms}});
}

void require_logits_within_bounds(const Metrics& metrics, DType precision) {
  for (const std::string kind : {"attn", "output"}) {
    const double peak = metrics[kind + "_logit_max"], bound = metrics[kind + "_logit_bound"];
    if (peak > bound * (1 + optim::rounding_margin(precision))) {
      throw Error(fmt::format("step {}: {}_logit_max is {}, above its bound of {}; this is a defect in Gyre",
                              metrics["step"], kind, peak, bound));
    }
  }
}

}  // namespace gyre::lab
