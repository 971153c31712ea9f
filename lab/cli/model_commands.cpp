#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/run/folder.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/tools/parity.hpp"
#include "lab/tools/polar_file.hpp"
#include "lab/tools/sample.hpp"

namespace gyre::lab {
namespace {

Option model_option() {
  return positional("MODEL", "a run's folder, a checkpoint, or a Hugging Face GPT-2 folder");
}

Option encoding_option() { return {"encoding", "NAME", "of a text with no byte order mark", default_encoding}; }

Tokens tokens_of_data(const SavedModel& saved, const Arguments& arguments) {
  const RunState& state = saved.state();
  DataSettings data = state.settings.data;
  data.encoding = arguments.text("encoding");
  const std::string source = arguments.text("data");
  return read_tokens(source, data, data.holds_tokens(source) ? state.vocabulary : saved.vocabulary(),
                     state.settings.model.vocabulary);
}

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
  if (saved.settings().has_images()) return eval_images(saved, arguments);
  const TransformerConfig& config = saved.settings().model;
  const Index context = arguments.has("context") ? arguments.integer("context", 1) : config.context;
  require(context <= config.context || config.positions == Positions::rope,
          "context must be at most {}, the positions that this model has learned, got {}", config.context,
          context);
  Tokens tokens = tokens_of_data(saved, arguments);
  require_window(tokens, context, arguments.text("data") + " is too short: it");
  if (arguments.has("tokens")) {
    tokens = tokens.first_windows(arguments.integer("tokens", 1), context);
  } else if (tokens.size() > 10'000'000) {
    tell(fmt::format("scoring all {} tokens; --tokens N takes the first N", format_count(tokens.size())));
  }
  // Rounding to bf16 moves GPT-2's NLL by hundredths.
  const DType precision =
      saved.is_pretrained() && arguments.text("precision") == "auto" ? DType::f32 : arguments.precision();
  const Workload work{config, arguments.device(), precision, Passes::forward, tokens.whole_windows(context),
                      context};
  require_memory(work.activation_bytes(), fmt::format("a context of {}", context), work.device);

  const Score result = score(saved.model(verified(work.device, precision)), tokens, context, precision);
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
  const std::vector<std::int32_t> ids = encode_prompt(prompt, saved);
  const Transformer model = saved.model(verified(arguments.device(), arguments.precision()));

  const bool streams = !arguments.is_on("json"), is_text = saved.settings().data.tokenizer != Tokenizer::bytes;
  if (streams) print(prompt);
  std::string completion, waiting;
  const auto show = [&](bool has_ended) {
    const std::string piece = is_text ? take_characters(waiting, has_ended) : std::exchange(waiting, "");
    completion += piece;
    if (streams) print(piece);
  };
  generate(model, ids, options, [&](std::int32_t id) {
    waiting += saved.vocabulary().decode(id);
    show(false);
  });
  show(true);
  return {
      JsonObject().add("text", prompt + completion).add("completion", completion).add("tokens", options.tokens),
      "\n"};
}

Outcome run_tokenize(const Arguments& arguments) {
  require(arguments.has("prompt") != arguments.has("data"), "give either --prompt or --data");
  const SavedModel saved(arguments.text("MODEL"));
  const std::vector<std::int32_t> ids = arguments.has("prompt") ? encode_prompt(arguments.text("prompt"), saved)
                                                                : ids_of(tokens_of_data(saved, arguments));
  return {JsonObject().add("tokens", ids.size()).add_member("ids", fmt::format("[{}]", fmt::join(ids, ", "))),
          fmt::format("{}\n", fmt::join(ids, " "))};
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
           encoding_option()},
          run_eval};
}

Command sample_command() {
  const SampleOptions defaults;
  return {
      "sample",
      "Generate text from a model",
      {model_option(),
       {"prompt", "TEXT", "the text to continue, instead of a new document or line"},
       {"tokens", "N", "how many to generate", std::to_string(defaults.tokens)},
       {"temperature", "X", "0 always takes the likeliest token", fmt::format("{}", defaults.temperature)},
       {"top-k", "N", "draw from only this many of the likeliest; 0 for all", std::to_string(defaults.top_k)},
       {"seed", "N", "for the draws", std::to_string(defaults.seed)}},
      run_sample};
}

Command tokenize_command() {
  return {.name = "tokenize",
          .summary = "List the ids that a model's tokenizer gives a text",
          .options = {model_option(),
                      {"prompt", "TEXT", "read as sample reads it"},
                      {"data", "FILE", "read as eval reads it"},
                      encoding_option()},
          .run = run_tokenize,
          .computes = false};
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
