#include "lab/run/diagnostics.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "optim/diagnostics.hpp"
#include "optim/logit_bound.hpp"

namespace gyre::lab {
namespace {

/// A list of equally weighty items, of which each rank measures its share, and the means and extremes over all.
class SharedList {
 public:
  /// `measure` is not called for an empty share.
  SharedList(const Ranks& ranks, Index items, FunctionRef<void(Index first, Index count)> measure)
      : ranks_(ranks), weight_(1.0 * ranks.share().size(items) / std::max<Index>(items, 1)) {
    ranks.agree([&] {
      if (weight_ > 0) measure(ranks.share().first(items), ranks.share().size(items));
    });
  }

  double mean(double own) const { return ranks_.sum(weight_ * own); }
  double largest(double own) const { return ranks_.largest(weight_ > 0 ? own : -INFINITY); }

 private:
  const Ranks& ranks_;
  double weight_;
};

Score shared_score(const Ranks& ranks, Index items, FunctionRef<Score(Index first, Index count)> score_of) {
  Score own;
  const SharedList list(ranks, items, [&](Index first, Index count) { own = score_of(first, count); });
  own.expert_loads.resize(std::llround(list.largest(own.expert_loads.size())));
  for (double& load : own.expert_loads) load = list.mean(load);
  return {.tokens = std::llround(ranks.sum(own.tokens)),
          .nll = list.mean(own.nll),
          .accuracy = list.mean(own.accuracy),
          .attention_entropy = list.mean(own.attention_entropy),
          .attention_logit_max = list.largest(own.attention_logit_max),
          .output_logit_max = list.largest(own.output_logit_max),
          .output_logit_rms = std::sqrt(list.mean(own.output_logit_rms * own.output_logit_rms)),
          .expert_loads = own.expert_loads};
}

optim::SpectralSummary shared_spectra(const Model& model, const Ranks& ranks) {
  std::vector<Parameter> hidden = model.parameters().all();
  std::erase_if(hidden, [](const Parameter& parameter) { return !is_hidden_matrix(parameter.role); });
  std::vector<optim::Spectrum> spectra;
  const SharedList list(ranks, std::ssize(hidden), [&](Index first, Index count) {
    spectra = optim::hidden_spectra({hidden.begin() + first, hidden.begin() + first + count});
  });
  const optim::SpectralSummary own = optim::summarize(spectra);
  // A parameter may have many matrices.
  const double weight = spectra.size() / ranks.sum(spectra.size());
  return {list.largest(own.spectral_max), -list.largest(-own.spectral_min), ranks.sum(weight * own.stable_rank),
          ranks.sum(weight * own.effective_rank), list.largest(own.orthonormality_error)};
}

double shared_probe(const Transformer& model, const Split& split, DType precision, const Ranks& ranks) {
  double own = 0;
  const SharedList list(ranks, std::ssize(split.answers), [&](Index first, Index count) {
    const auto answers = split.answers.begin() + first;
    own = probe_accuracy(model, {split.tokens, {answers, answers + count}}, precision);
  });
  return list.mean(own);
}

/// The loss and the spectra, followed by what this kind of model adds.
Metrics metrics_of(const Model& model, const Score& score, const Ranks& ranks, const NamedNumbers& own) {
  const optim::SpectralSummary spectra = shared_spectra(model, ranks);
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

Metrics diagnose(const Transformer& model, const Split& validation, DType precision, const Ranks& ranks) {
  const Index context = model.config().context;
  const Score text =
      shared_score(ranks, validation.tokens.whole_windows(context), [&](Index first, Index count) {
        return score(model, validation.tokens.slice(first * context, count * context + 1), context, precision);
      });
  double attention_bound = 0;
  for (const std::vector<double>& heads : attention_logit_bounds(model)) {
    attention_bound = std::max(attention_bound, std::ranges::max(heads));
  }
  Metrics metrics = metrics_of(model, text, ranks,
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
    metrics.values.emplace_back("probe_accuracy", shared_probe(model, validation, precision, ranks));
  }
  return metrics;
}

Metrics diagnose(const Classifier& model, const Images& validation, const ImageFormat& format, DType precision,
                 const Ranks& ranks) {
  const Score images = shared_score(ranks, validation.size(), [&](Index first, Index count) {
    return score(model, validation.slice(first, count), format, precision);
  });
  return metrics_of(model, images, ranks,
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
