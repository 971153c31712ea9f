#include <cmath>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/run/checkpoint.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/run/pretrained.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/tools/parity.hpp"
#include "optim/diagnostics.hpp"
#include "optim/svd.hpp"

namespace gyre::lab {
namespace {

/// Names one of a parameter's matrices.
std::string label_of(const Parameter& parameter, Index matrix) {
  if (parameter.name.ends_with("qkv.weight")) {
    const Index heads = parameter.heads / 3;
    return fmt::format("{} {}{}", parameter.name, "qkv"[matrix / heads], matrix % heads);
  }
  if (parameter.per_head().count == 1) return parameter.name;
  return fmt::format("{} {} {}", parameter.name, parameter.heads > 1 ? "head" : "expert", matrix);
}

/// Whether the largest bound of a head is within a claim, with room for the norms and products taken in f32.
void certify(Outcome& outcome, double largest, double claim) {
  const bool holds = largest * (1 + 1e-5) <= claim;
  outcome.json.add("logit_bound", claim).add("certified", holds);
  outcome.text +=
      holds ? fmt::format("certified: no input takes an attention logit past {}\n", claim)
            : fmt::format("not certified: the weights do not keep attention logits within {}\n", claim);
  outcome.exit_status = holds ? 0 : 1;
}

/// A claim of 0 is none.
void add_bounds(Outcome& outcome, const Transformer& model, double claim) {
  const Index heads = model.config().heads;
  Table bounds{{"attention logit bound"}};
  for (Index head = 0; head < heads; ++head) bounds[0].push_back(fmt::format("head {}", head));
  std::vector<JsonObject> head_bounds;
  double largest = 0;
  const std::vector<std::vector<double>> blocks = attention_logit_bounds(model);
  for (Index block = 0; block < std::ssize(blocks); ++block) {
    bounds.push_back({fmt::format("block {}", block)});
    for (Index head = 0; head < heads; ++head) {
      largest = std::max(largest, blocks[block][head]);
      bounds.back().push_back(fmt::format("{:.2f}", blocks[block][head]));
      head_bounds.push_back(
          JsonObject().add("block", block).add("head", head).add("logit_bound", blocks[block][head]));
    }
  }

  const double output_bound = output_logit_bound(model);
  outcome.json.add("heads", head_bounds)
      .add("attn_logit_bound", largest)
      .add("output_logit_bound", output_bound);
  outcome.text += fmt::format("\n{}\noutput logit bound {:.2f}\nlargest attention logit bound {:.4f}\n",
                              format_table(bounds), output_bound, largest);
  if (claim > 0) certify(outcome, largest, claim);
}

/// The flag's, or else the run's own.
double claimed_logit_bound(const Arguments& arguments, const RunSettings& run) {
  if (!arguments.has("logit-bound")) return run.optimizer.logit_bound;
  require(!run.has_images(), "logit-bound would have no effect: the model classifies images");
  const double claim = arguments.number("logit-bound");
  require(claim > 0 && std::isfinite(claim), "logit-bound must be above 0 and finite, got {}", claim);
  return claim;
}

/// Spectra, as rows of a table and as JSON.
struct Listing {
  JsonObject& add(const std::string& label, const optim::Spectrum& spectrum) {
    table.push_back(
        {label, fmt::format("{}x{}", spectrum.rows, spectrum.cols), fmt::format("{:.4f}", spectrum.largest),
         fmt::format("{:.4f}", spectrum.smallest), fmt::format("{:.1f}", spectrum.stable_rank),
         fmt::format("{:.1f}", spectrum.effective_rank), fmt::format("{:.1e}", spectrum.orthonormality_error)});
    return objects.emplace_back()
        .add("name", spectrum.parameter)
        .add("index", spectrum.matrix)
        .add("rows", spectrum.rows)
        .add("cols", spectrum.cols)
        .add("spectral_max", spectrum.largest)
        .add("spectral_min", spectrum.smallest)
        .add("stable_rank", spectrum.stable_rank)
        .add("effective_rank", spectrum.effective_rank)
        .add("orthonormality_error", spectrum.orthonormality_error);
  }

  Table table{{"matrix", "shape", "largest", "smallest", "stable rank", "effective rank", "orthonormality"}};
  std::vector<JsonObject> objects;
};

/// Holds one tensor at a time.
Outcome inspect_bare_file(const SavedModel& saved) {
  Listing listing;
  for (const SavedTensor& matrix : matrices_among(saved.tensors())) {
    const std::string& name = matrix.entry->name;
    const MatrixView view = matrix.view();
    require(view.rows * view.cols <= optim::most_svd_elements,
            "{} is {}, and inspect takes a matrix of at most {} elements", name, matrix.shape(),
            format_count(optim::most_svd_elements));
    // As it is stored, transposed, and copied and widened for LAPACK.
    require_memory(20.0 * matrix.shape().elements(), name);
    for (const optim::Spectrum& spectrum :
         optim::spectra({.name = name, .value = matrix.read(), .view = view})) {
      listing.add(view.count > 1 ? fmt::format("{} {}", name, spectrum.matrix) : name, spectrum);
    }
    release_idle_memory();
  }
  require(!listing.objects.empty(), "{} holds no matrix of floats", saved.path().string());
  return {JsonObject().add("matrices", listing.objects), format_table(listing.table)};
}

Outcome run_inspect(const Arguments& arguments) {
  const SavedModel saved(arguments.text("MODEL"));
  if (saved.is_bare() && !arguments.has("logit-bound")) return inspect_bare_file(saved);
  const double claim = claimed_logit_bound(arguments, saved.settings());
  const std::unique_ptr<Model> model = saved.any_model(verified(arguments.device(), arguments.precision()));

  std::vector<Parameter> matrices = model->parameters().all();
  std::erase_if(matrices, [](const Parameter& parameter) { return parameter.value.shape().rank() < 2; });
  for (Parameter& parameter : matrices) parameter.value = parameter.value.to(Device::cpu);
  std::vector<std::vector<optim::Spectrum>> spectra(matrices.size());
  parallel_for(std::ssize(matrices), [&](Index i) { spectra[i] = optim::spectra(matrices[i]); });
  Listing listing;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    for (const optim::Spectrum& spectrum : spectra[i])
      listing.add(label_of(matrices[i], spectrum.matrix), spectrum).add("role", name_of(matrices[i].role));
  }

  const double parameters = parameter_count(model->sizes());
  const std::string origin = saved.is_pretrained() ? "pretrained"
                                                   : fmt::format("after {} steps of {}", saved.step(),
                                                                 saved.settings().optimizer.optimizer);
  Outcome outcome{
      JsonObject().add("step", saved.step()).add("parameters", parameters).add("matrices", listing.objects),
      fmt::format("{} parameters, {}\n\n{}", format_count(std::llround(parameters)), origin,
                  format_table(listing.table))};
  if (const auto* transformer = dynamic_cast<const Transformer*>(model.get()))
    add_bounds(outcome, *transformer, claim);
  return outcome;
}

}  // namespace

Command inspect_command() {
  return {"inspect",
          "List each matrix's spectrum and each head's logit bound",
          {positional("MODEL", "a run's folder, a Hugging Face GPT-2 folder, or any safetensors file"),
           {"logit-bound", "X", "the bound to certify, instead of the run's own"}},
          run_inspect};
}

}  // namespace gyre::lab
