#include <cmath>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/run/folder.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/tools/parity.hpp"
#include "lab/tools/polar_file.hpp"
#include "lab/tools/sample.hpp"
#include "optim/diagnostics.hpp"

namespace gyre::lab {
namespace {

Option positional(const char* name, const char* help) {
  return {.name = name, .placeholder = name, .help = help, .form = Option::Form::positional};
}

Option model_option() { return positional("MODEL", "a run's folder, or a checkpoint"); }

Outcome eval_images(const SavedModel& saved, const Arguments& arguments) {
  for (const char* name : {"context", "encoding", "tokens"}) {
    require(!arguments.has(name), "{} would have no effect: the model classifies images", name);
  }
  const Images images = read_images(arguments.text("data"), ImagePart::test);
  const ImageFormat& format = saved.state().images;
  format.require_fit(images, arguments.text("data"));
  const Score result = score(saved.classifier(verified(arguments.device(), arguments.precision())), images,
                             format, arguments.precision());
  if (!std::isfinite(result.nll)) throw Diverged("the model's loss is not finite");
  return {JsonObject().add("nll", result.nll).add("tokens", result.tokens).add("accuracy", result.accuracy),
          fmt::format("NLL {:.4f} and accuracy {:.4f} over {} images\n", result.nll, result.accuracy,
                      format_count(result.tokens))};
}

Outcome run_eval(const Arguments& arguments) {
  const SavedModel saved(arguments.text("MODEL"));
  if (saved.state().settings.has_images()) return eval_images(saved, arguments);
  const TransformerConfig& config = saved.state().settings.model;
  const Index context = arguments.has("context") ? arguments.integer("context", 1) : config.context;
  require(context <= config.context || config.positions == Positions::rope,
          "context must be at most {}, the positions that this model has learned, got {}", config.context,
          context);
  DataSettings data = saved.state().settings.data;
  data.encoding = arguments.text("encoding");
  const std::string source = arguments.text("data");
  Tokens tokens = read_tokens(source, data, saved.state().vocabulary, config.vocabulary);
  require_window(tokens, context, source + " is too short: it");
  if (arguments.has("tokens")) {
    tokens = tokens.first_windows(arguments.integer("tokens", 1), context);
  } else if (tokens.size() > 10'000'000) {
    tell(fmt::format("scoring all {} tokens; --tokens N takes the first N", format_count(tokens.size())));
  }
  const Workload work{
      config, arguments.device(), arguments.precision(), Passes::forward, tokens.whole_windows(context),
      context};
  require_memory(work.activation_bytes(), fmt::format("a context of {}", context), work.device);

  const Score result = score(saved.model(verified(arguments.device(), arguments.precision())), tokens, context,
                             arguments.precision());
  if (!std::isfinite(result.nll)) throw Diverged("the model's loss is not finite");
  const double bits = result.nll / std::log(2), perplexity = std::exp(result.nll);
  return {JsonObject()
              .add("nll", result.nll)
              .add("tokens", result.tokens)
              .add("context", context)
              .add("bits_per_token", bits)
              .add("perplexity", perplexity),
          fmt::format("NLL {:.4f} over {} tokens: {:.4f} bits per token, perplexity {:.3f}\n", result.nll,
                      format_count(result.tokens), bits, perplexity)};
}

Outcome run_sample(const Arguments& arguments) {
  const SampleOptions options{.tokens = arguments.integer("tokens", 0),
                              .temperature = arguments.number("temperature"),
                              .top_k = arguments.integer("top-k", 0),
                              .seed = arguments.integer("seed", 0),
                              .precision = arguments.precision()};
  require(options.temperature >= 0, "temperature must be at least 0, got {}", options.temperature);
  const SavedModel saved(arguments.text("MODEL"));
  const std::string prompt = arguments.has("prompt") ? arguments.text("prompt") : "";
  const Transformer model = saved.model(verified(arguments.device(), arguments.precision()));
  const std::vector<std::int32_t> ids = encode_prompt(prompt, saved.state());

  const bool streams = !arguments.is_on("json");
  if (streams) print(prompt);
  std::string completion;
  generate(model, ids, options, [&](std::int32_t id) {
    const std::string piece = saved.state().vocabulary.decode(id);
    completion += piece;
    if (streams) print(piece);
  });
  return {
      JsonObject().add("text", prompt + completion).add("completion", completion).add("tokens", options.tokens),
      "\n"};
}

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

Outcome run_inspect(const Arguments& arguments) {
  const SavedModel saved(arguments.text("MODEL"));
  const double claim = claimed_logit_bound(arguments, saved.state().settings);
  const std::unique_ptr<Model> model = saved.any_model(verified(arguments.device(), arguments.precision()));

  Table spectra{{"matrix", "shape", "largest", "smallest", "stable rank", "effective rank", "orthonormality"}};
  std::vector<JsonObject> matrices;
  for (const Parameter& parameter : model->parameters().all()) {
    if (parameter.value.shape().rank() < 2) continue;
    for (const optim::Spectrum& spectrum : optim::spectra(parameter)) {
      spectra.push_back(
          {label_of(parameter, spectrum.matrix), fmt::format("{}x{}", spectrum.rows, spectrum.cols),
           fmt::format("{:.4f}", spectrum.largest), fmt::format("{:.4f}", spectrum.smallest),
           fmt::format("{:.1f}", spectrum.stable_rank), fmt::format("{:.1f}", spectrum.effective_rank),
           fmt::format("{:.1e}", spectrum.orthonormality_error)});
      matrices.push_back(JsonObject()
                             .add("name", parameter.name)
                             .add("index", spectrum.matrix)
                             .add("role", name_of(parameter.role))
                             .add("rows", spectrum.rows)
                             .add("cols", spectrum.cols)
                             .add("spectral_max", spectrum.largest)
                             .add("spectral_min", spectrum.smallest)
                             .add("stable_rank", spectrum.stable_rank)
                             .add("effective_rank", spectrum.effective_rank)
                             .add("orthonormality_error", spectrum.orthonormality_error));
    }
  }

  const double parameters = parameter_count(model->sizes());
  Outcome outcome{
      JsonObject().add("step", saved.state().step).add("parameters", parameters).add("matrices", matrices),
      fmt::format("{} parameters, after {} steps of {}\n\n{}", format_count(std::llround(parameters)),
                  saved.state().step, saved.state().settings.optimizer.optimizer, format_table(spectra))};
  if (const auto* transformer = dynamic_cast<const Transformer*>(model.get()))
    add_bounds(outcome, *transformer, claim);
  return outcome;
}

Outcome run_polar(const Arguments& arguments) {
  PolarOptions options{.device = verified(arguments.device(), arguments.precision()),
                       .precision = arguments.precision()};
  if (arguments.text("method") == "exact") {
    require(!arguments.has("ns-steps"), "ns-steps would have no effect with --method exact");
  } else {
    const auto schedule = static_cast<optim::NsSchedule>(arguments.choice("method"));
    options.steps = optim::ns_coefficients(schedule, arguments.has("ns-steps")
                                                         ? arguments.integer("ns-steps", 1, optim::max_ns_steps)
                                                         : optim::default_steps(schedule));
    if (schedule == optim::NsSchedule::converged && arguments.text("precision") == "auto")
      options.precision = DType::f32;
  }
  const std::string output = arguments.text("OUT");
  require_no_run_file(output);
  const PolarCounts counts = polar_file(arguments.text("IN"), output, options);
  return {JsonObject()
              .add("out", output)
              .add("method", arguments.text("method"))
              .add("matrices", counts.matrices)
              .add("tensors", counts.tensors)
              .add("copied", counts.copied),
          fmt::format("{}: orthogonalised {} matrices in {} tensors, and copied {} other tensors\n", output,
                      counts.matrices, counts.tensors, counts.copied)};
}

}  // namespace

Command eval_command() {
  return {"eval",
          "Measure a model's loss on a text or on images",
          {model_option(),
           {"data", "FILE", "a text or token files, scored in whole windows that do not overlap; or images"},
           {"tokens", "N", "score only the first ones"},
           {"context", "N", "tokens in a window, instead of the model's own"},
           {"encoding", "NAME", "of a text with no byte order mark", default_encoding}},
          run_eval};
}

Command sample_command() {
  const SampleOptions defaults;
  return {
      "sample",
      "Generate text from a model",
      {model_option(),
       {"prompt", "TEXT", "the text to continue, instead of a new line"},
       {"tokens", "N", "how many to generate", std::to_string(defaults.tokens)},
       {"temperature", "X", "0 always takes the likeliest token", fmt::format("{}", defaults.temperature)},
       {"top-k", "N", "draw from only this many of the likeliest; 0 for all", std::to_string(defaults.top_k)},
       {"seed", "N", "for the draws", std::to_string(defaults.seed)}},
      run_sample};
}

Command inspect_command() {
  return {"inspect",
          "List each matrix's spectrum and each head's logit bound",
          {model_option(), {"logit-bound", "X", "the bound to certify, instead of the run's own"}},
          run_inspect};
}

Command polar_command() {
  return {"polar",
          "Orthogonalise every matrix of a safetensors file",
          {positional("IN", "a tensor's last two axes are its matrix, and the others a batch"),
           positional("OUT", "gets the same names, dtypes and metadata"),
           {"method", optim::ns_schedule_names + std::string("|exact"),
            "Newton-Schulz coefficients, or the SVD", "jordan"},
           {"ns-steps", "N", "Newton-Schulz steps, instead of the method's own number"}},
          run_polar};
}

}  // namespace gyre::lab
