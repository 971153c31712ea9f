#include <fmt/ranges.h>

#include <ranges>

#include "core/error.hpp"
#include "lab/run/settings.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

using Kind = Setting::Kind;

constexpr Index largest_size = std::numeric_limits<std::int32_t>::max();

template <class T>
Setting integer(const char* name, T& field, Index least, Index most, const char* help) {
  return {
      name,
      Kind::number,
      "N",
      help,
      [=, &field](std::string_view typed) { field = static_cast<T>(parse_integer(name, typed, least, most)); },
      [&field] { return std::to_string(field); }};
}

Setting size(const char* name, Index& field, const char* help) {
  return integer(name, field, 1, largest_size, help);
}

template <class T>
Setting number(const char* name, T& field, const char* help) {
  return {name,
          Kind::number,
          "X",
          help,
          [=, &field](std::string_view typed) { field = static_cast<T>(parse_number(name, typed)); },
          [&field] { return fmt::format("{}", field); }};
}

/// The choices are in the order of the enumerators.
template <class Enum>
Setting choice(const char* name, Enum& field, const char* choices, const char* help) {
  return {name,
          Kind::text,
          choices,
          help,
          [=, &field](std::string_view typed) { field = parse_enum<Enum>(name, typed, choices); },
          [=, &field] { return std::string(split(choices, '|')[static_cast<int>(field)]); }};
}

Setting truth(const char* name, bool& field, const char* help) {
  Setting setting = choice(name, field, "false|true", help);
  setting.kind = Kind::truth;
  return setting;
}

Setting text(const char* name, std::string& field, const std::string& placeholder, const char* help) {
  const auto parse = [=, &field](std::string_view typed) {
    require(!typed.empty(), "{} must not be empty", name);
    field = typed;
  };
  return {name, Kind::text, placeholder, help, parse, [&field] { return field; }};
}

/// The same setting, read another way.
Setting parsed_by(Setting setting, std::function<void(std::string_view)> parse) {
  setting.parse = std::move(parse);
  return setting;
}

Setting betas(optim::Settings& optimizer) {
  const auto parse = [&](std::string_view typed) {
    const auto both = split(typed, ',');
    require(both.size() == 2, "betas must be two numbers, as in 0.9,0.95, got '{}'", typed);
    optimizer.beta1 = parse_number("betas", both[0]);
    optimizer.beta2 = parse_number("betas", both[1]);
  };
  return {"betas", Kind::pair,
          "B1,B2", "Lion's averages, or Adam's wherever it is used",
          parse,   [&] { return fmt::format("{},{}", optimizer.beta1, optimizer.beta2); }};
}

/// A number, or a word for having none.
Setting number_or(const char* word, const char* name, std::optional<double>& field, const char* help) {
  return {name,
          field ? Kind::number : Kind::text,
          fmt::format("X|{}", word),
          help,
          [=, &field](std::string_view typed) {
            field = typed == word ? std::nullopt : std::optional(parse_number(name, typed));
          },
          [=, &field] { return field ? fmt::format("{}", *field) : word; }};
}

/// A size that follows from other settings while its field is 0.
Setting derived_size(const char* name, Index& field, const std::function<Index()>& in_effect,
                     const char* help) {
  Setting setting = size(name, field, help);
  setting.print = [=] { return std::to_string(in_effect()); };
  return setting;
}

Setting for_text(const RunSettings& run, Setting setting) {
  return std::move(setting).only_with(!run.has_images(), "--model transformer");
}

Setting validation_tokens(Index& most) {
  Setting setting = integer("val-tokens", most, 1, std::numeric_limits<Index>::max(),
                            "the most that an evaluation reads; all of a text, and 131072 of token files");
  setting.print = [&] { return most > 0 ? std::to_string(most) : ""; };
  return setting;
}

std::vector<Setting> data_settings(RunSettings& run) {
  DataSettings& data = run.data;
  const bool is_copy = data.is_copy_task(),
             is_decoded = !is_copy && !run.has_images() &&
                          (data.tokenizer == Tokenizer::chars || data.tokenizer == Tokenizer::gpt2);
  return {
      text("data", data.source, "FILE|DIR|copy|tinyshakespeare|gcide|fashion-mnist",
           "the text, token files (*.bin) or images to learn"),
      text("val-data", data.validation_source, "FILE",
           "for validation, instead of the data's last tenth or its test images")
          .only_with(!is_copy, "data other than copy"),
      for_text(run, choice("tokenizer", data.tokenizer, "chars|bytes|gpt2|ids",
                           "what a token is; ids for token files")),
      text("tokenizer-dir", data.tokenizer_folder, "DIR",
           "holds the tokenizer's files, instead of GPT-2's published ones")
          .only_with(data.tokenizer == Tokenizer::gpt2, "--tokenizer gpt2"),
      size("vocabulary", data.id_count, "how many ids there are")
          .only_with(data.tokenizer == Tokenizer::ids, "token files and the ids tokenizer"),
      for_text(run, validation_tokens(data.validation_tokens).only_with(!is_copy, "data other than copy")),
      for_text(run, choice("alphabet", data.alphabet, "full|basic",
                           "basic keeps a-z and some punctuation, in lower case")),
      text("encoding", data.encoding, "NAME", "of texts with no byte order mark")
          .only_with(is_decoded, "a text file and the chars or gpt2 tokenizer"),
      integer("copy-lines", data.copy.lines, 1, 1'000'000, "lines of the copy task")
          .only_with(is_copy, "--data copy"),
      choice("copy-keys", data.copy.keys, "random|cycling", "how the copy task picks each line's letters")
          .only_with(is_copy, "--data copy"),
      number("copy-weight", data.copy.answer_weight, "how often an answer counts in the training loss")
          .only_with(is_copy, "--data copy"),
  };
}

std::vector<Setting> model_settings(RunSettings& run) {
  TransformerConfig& model = run.model;
  const auto latent = [&](const char* name, Index LatentSizes::* member, const char* help) {
    return derived_size(
               name, model.latent.*member, [&model, member] { return model.latent_sizes().*member; }, help)
        .only_with(model.attention == AttentionKind::latent, "--attention mla");
  };
  const auto mixture = [&](Setting setting) {
    return std::move(setting).only_with(model.experts > 1, "--experts above 1");
  };
  return {
      choice("model", run.architecture, "transformer|mlp", "a language model, or a classifier of images"),
      size("layers", model.layers, "transformer blocks; or the MLP's linear layers, which are 6 unless given"),
      for_text(run, size("heads", model.heads, "attention heads in a block")),
      size("width", model.width, "of the residual stream, or of the MLP"),
      derived_size(
          "bottleneck", run.classifier.bottleneck, [&run] { return run.classifier.bottleneck_width(); },
          "the MLP's width in the middle; width/4 unless given")
          .only_with(run.has_images(), "--model mlp"),
      for_text(run, size("context", model.context, "tokens in a window; 96 for the copy task")),
      for_text(run,
               choice("positions", model.positions, "rope|learned", "how the model tells positions apart")),
      for_text(run, number("dropout", model.dropout, "on the embeddings and each residual branch")),
      for_text(run,
               choice("attention", model.attention, "mha|mla", "multi-head attention, or its latent form")),
      latent("query-rank", &LatentSizes::query_rank, "of MLA's latent query; width/2 unless given"),
      latent("kv-rank", &LatentSizes::key_value_rank, "of MLA's latent key and value; width/4 unless given"),
      latent("rotary-size", &LatentSizes::rotary, "what MLA adds to a head for RoPE; half a head unless given"),
      for_text(run, truth("qk-norm", model.qk_norm, "normalise each head's queries and keys")),
      for_text(run, size("experts", model.experts, "more than one makes each MLP a mixture")),
      mixture(size("active-experts", model.active_experts, "how many of them a token goes to")),
      mixture(number("balance", model.balance, "weight of the term that evens out their loads")),
      for_text(run, truth("tie-head", model.tie_head, "use the embedding table as the output head")),
      for_text(run, truth("head-bias", model.head_bias, "give the output head a bias")).recorded_unless("true"),
      for_text(run, choice("gelu", model.gelu, "exact|tanh", "the MLP's activation; tanh is GPT-2's"))
          .recorded_unless("exact"),
      for_text(run, number("norm-epsilon", model.norm_epsilon, "what LayerNorm adds to the variance"))
          .recorded_unless("1e-05"),
      text("init", run.init, "FILE|MODEL", "start from these weights"),
      truth("project", run.project, "let a bounded optimizer alter the weights of --init"),
  };
}

/// For a setting that only some optimizers have.
Setting needing(optim::Knob knob, const optim::Settings& optimizer, Setting setting) {
  static const auto family =
      optim::optimizer_names() | std::views::transform(optim::defaults) | std::ranges::to<std::vector>();
  std::vector<std::string_view> names;
  for (const optim::Settings& member : family) {
    if (member.has(knob)) names.push_back(member.optimizer);
  }
  return std::move(setting).only_with(optimizer.has(knob),
                                      fmt::format("--optimizer {}", fmt::join(names, "|")));
}

Setting ns_schedule(optim::Settings& optimizer) {
  return parsed_by(
      choice("ns-schedule", optimizer.ns_schedule, optim::ns_schedule_names, "Newton-Schulz coefficients"),
      [&](std::string_view typed) {
        const auto schedule = parse_enum<optim::NsSchedule>("ns-schedule", typed, optim::ns_schedule_names);
        if (schedule != optimizer.ns_schedule) optimizer.ns_steps = optim::default_steps(schedule);
        optimizer.ns_schedule = schedule;
      });
}

Setting logit_bound(optim::Settings& optimizer) {
  return parsed_by(
      number("logit-bound", optimizer.logit_bound, "caps the weights so that no attention logit can pass this"),
      [&](std::string_view typed) { optimizer = optimizer.tethered(parse_number("logit-bound", typed)); });
}

std::vector<Setting> optimizer_settings(RunSettings& run) {
  using optim::Knob;
  optim::Settings& optimizer = run.optimizer;
  const auto with = [&](Knob knob, Setting setting) { return needing(knob, optimizer, std::move(setting)); };
  const auto masking = [&](Setting setting) {
    return with(Knob::masked_decay,
                std::move(setting).only_with(optimizer.weight_decay > 0, "a --weight-decay above 0"));
  };
  return {
      // First, because it brings its own defaults for the rows below.
      parsed_by(
          text("optimizer", optimizer.optimizer, fmt::format("{}", fmt::join(optim::optimizer_names(), "|")),
               "for the hidden matrices; muon with --init, --model mlp or another bound"),
          [&](std::string_view typed) { optimizer = optim::defaults(typed); }),
      number("lr", optimizer.lr, "its rate; each optimizer has its own defaults"),
      with(Knob::adam_lr,
           number("adam-lr", optimizer.adam_lr, "rate of the other parameters, which go to Adam")),
      with(Knob::base_width,
           size("base-width", optimizer.base_width, "the width at which µP Adam is plain Adam")),
      number("weight-decay", optimizer.weight_decay, "on every matrix"),
      masking(choice("decay-mode", optimizer.decay_mode, "plain|cautious|random", "which entries decay")),
      masking(choice("decay-rate", optimizer.decay_rate, "decoupled|scheduled|squared",
                     "times the rate; that and the schedule; the rate squared")),
      betas(optimizer),
      number("clip", run.clip, "largest norm of all gradients together; 0 for no limit"),
      with(Knob::momentum, number_or("two-speed", "momentum", optimizer.momentum,
                                     "share of the old average that a step keeps; or ANVIL's blend of two")),
      with(Knob::nesterov, truth("nesterov", optimizer.nesterov, "look ahead along the momentum")),
      with(Knob::newton_schulz, ns_schedule(optimizer)),
      with(Knob::newton_schulz,
           integer("ns-steps", optimizer.ns_steps, 1, optim::max_ns_steps, "Newton-Schulz steps")),
      with(Knob::shape_scale, choice("shape-scale", optimizer.shape_scale, "mup|keller|moonshot",
                                     "how a step grows with its matrix's shape")),
      with(Knob::shape_scale,
           number("update-rms", optimizer.update_rms, "what Moonshot's scale aims at")
               .only_with(optimizer.shape_scale == optim::ShapeScale::moonshot, "--shape-scale moonshot")),
      with(Knob::shape_scale,
           truth("per-head", optimizer.per_head, "step each head of a projection as its own matrix")),
      with(Knob::shape_scale,
           for_text(run, truth("split-qkv", optimizer.split_qkv, "step q, k and v as three matrices")
                             .only_with(!optimizer.per_head, "--no-per-head")
                             .only_with(run.model.attention == AttentionKind::plain, "--attention mha"))),
      with(Knob::mona, number("mona-beta", optimizer.mona_beta, "turns on MONA's term; 0.98 for mona")),
      with(Knob::mona, number_or("auto", "mona-alpha", optimizer.mona_alpha,
                                 "weight of MONA's term; auto is -1/(2(1 - beta))")
                           .only_with(optimizer.mona_beta > 0, "a --mona-beta above 0")),
      with(Knob::neurons, choice("neurons", optimizer.neurons, "none|rows|columns|long-side",
                                 "turns on NorMuon's rescaling of them")),
      with(Knob::neurons, number("neuron-beta", optimizer.neuron_beta, "for the neurons' average of squares")
                              .only_with(optimizer.neurons != optim::Neurons::none, "--neurons")),
      with(Knob::rank_fraction,
           number("rank-fraction", optimizer.rank_fraction, "share of the short side that Dion steps")),
      with(Knob::qk_clip,
           number("qk-clip", optimizer.qk_clip, "shrink a head whose logits pass this; 0 for never")),
      with(Knob::logit_bound, for_text(run, logit_bound(optimizer))),
      with(Knob::spectral_bound, choice("spectral-bound", optimizer.spectral_bound, "none|soft|hard|sphere",
                                        "holds each matrix's norm to --cap")),
      number("cap", optimizer.cap,
             "largest singular value: Tether's or Dervish's, which may be inf, or else over √(out/in)")
          .only_with(optimizer.has_cap(), "--optimizer dervish or sso, a --logit-bound or a --spectral-bound"),
      with(Knob::frame, number("floor", optimizer.floor, "Dervish's smallest singular value")),
      with(Knob::frame, number("scale-lr", optimizer.scale_lr, "rate of Dervish's singular values")),
      with(Knob::frame, truth("frame-head", optimizer.frame_head, "Dervish bounds the output head too")),
  };
}

std::vector<Setting> training_settings(RunSettings& run) {
  return {
      integer("steps", run.schedule.steps, 0, largest_size, "optimizer steps"),
      size("batch", run.batch, "windows in a whole step"),
      size("accumulate", run.accumulate, "take a batch in at least this many parts"),
      choice("schedule", run.schedule.shape, "linear|constant|cosine",
             "linear and cosine end at 10% of the rate"),
      integer("warmup", run.schedule.warmup, 0, largest_size, "steps over which the rates rise"),
      size("eval-every", run.eval_every, "steps between evaluations, which also save"),
      integer("seed", run.seed, 0, std::numeric_limits<Index>::max(), "for weights, batches and dropout"),
  };
}

std::vector<Setting> run_settings(RunSettings& run) {
  return {
      text("out", run.out, "DIR", "the run's folder, instead of a new one under runs/").unrecorded(),
      truth("resume", run.resume, "continue the run in --out").unrecorded(),
      choice("device", run.device, "cpu|cuda", "where to compute"),
      {"precision", Kind::text, "f32|bf16|int8", "of the products",
       [&](std::string_view typed) { run.precision = parse_precision(typed, run.device); },
       [&] { return std::string(name_of(run.precision)); }},
      integer("threads", run.threads, 1, max_thread_count, "results do not depend on it").unrecorded(),
      truth("json", run.json, "print the result as JSON").unrecorded(),
  };
}

}  // namespace

Setting Setting::only_with(bool condition, const std::string& requirement) && {
  if (!condition) lacks = requirement;
  return std::move(*this);
}

Setting Setting::unrecorded() && {
  recorded = false;
  return std::move(*this);
}

Setting Setting::recorded_unless(const std::string& value) && {
  implied = value;
  return std::move(*this);
}

std::vector<Setting> settings_table(RunSettings& settings) {
  std::vector<Setting> table;
  const auto add = [&](const char* group, const std::vector<Setting>& rows) {
    for (const Setting& row : rows) table.emplace_back(row).group = group;
  };
  add("Data", data_settings(settings));
  add("Model", model_settings(settings));
  add("Optimizer", optimizer_settings(settings));
  add("Training", training_settings(settings));
  add("Run", run_settings(settings));
  return table;
}

}  // namespace gyre::lab
