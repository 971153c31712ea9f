#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "lab/bench/benchmarks.hpp"
#include "lab/bench/timing.hpp"
#include "lab/cli/commands.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/values.hpp"
#include "lab/tools/parity.hpp"

namespace gyre::lab {
namespace {

/// No product of three sizes overflows.
constexpr Index largest_timed_size = 1 << 20;

Index size_of(const Arguments& arguments, const std::string& name) {
  return arguments.integer(name, 1, largest_timed_size);
}

/// Each shape of a list such as "64x32,16x16", whose form is as in "ROWSxCOLS".
std::vector<std::vector<Index>> parse_shapes(const std::string& text, std::string_view form) {
  std::vector<std::vector<Index>> shapes;
  for (const std::string_view shape : split(text, ',')) {
    const std::vector<std::string_view> sizes = split(shape, 'x');
    require(sizes.size() == split(form, 'x').size(), "shape must be {}, got '{}'", form, shape);
    shapes.emplace_back();
    for (const auto size : sizes) shapes.back().push_back(parse_integer("shape", size, 1, largest_timed_size));
  }
  return shapes;
}

void refuse_others(const Arguments& arguments, std::initializer_list<std::string_view> used) {
  for (const char* name : {"shape", "count", "ns-schedule", "optimizer", "layers", "heads", "width", "context",
                           "batch", "vocabulary", "gpt2", "model", "attention", "qk-norm", "experts"}) {
    require(!arguments.has(name) || std::ranges::contains(used, name), "--{} would have no effect on this {}",
            name, arguments.text("WHAT"));
  }
}

/// Timings, as rows of a table and as JSON.
class Results {
 public:
  explicit Results(BenchOptions options) : options_(std::move(options)) {}

  void add(const Timing& timing) {
    table_.push_back(row_of(timing));
    cases_.push_back(json_of(timing).add("name", timing.name));
    total_.ms += timing.ms;
    total_.yardstick_ms += timing.yardstick_ms;
    total_.flops += timing.flops;
    for (auto [key, figure] : timing.extras) {
      cases_.back().add(key, figure);
      table_.back().push_back(cell(figure, 4));
      std::ranges::replace(key, '_', ' ');
      if (cases_.size() == 1) table_[0].push_back(key);
    }
  }

  Outcome outcome(std::string_view remark) const {
    const kernels::Backend& backend = kernels::on(options_.device);
    const Yardstick& yardstick = options_.yardstick;
    const double ceiling = ceiling_gflops(backend, options_.precision);
    const std::string hardware =
        backend.queue != nullptr ? backend.queue->name() : fmt::format("{} threads", thread_count());
    const std::string rival = yardstick.backend != nullptr
                                  ? fmt::format("{} on ", name_of(options_.yardstick_precision()))
                                  : "none: ";
    Table table = table_;
    if (cases_.size() > 1) table.emplace_back(row_of(total_)).resize(table[0].size());
    JsonObject json =
        json_of(total_).add("backend", backend.name).add("precision", name_of(options_.precision));
    if (backend.queue != nullptr) json.add("gpu", hardware);
    json.add("threads", thread_count()).add("ceiling_gflops", ceiling).add("yardstick", yardstick.description);
    return {json.add("cases", cases_),
            fmt::format("{} on {}, {}, ceiling {:.0f} GFLOP/s\nyardstick: {}{}\n\n{}{}",
                        name_of(options_.precision), backend.name, hardware, ceiling, rival,
                        yardstick.description, format_table(table), remark)};
  }

 private:
  static std::string cell(double figure, int decimals) {
    return std::isnan(figure) ? "-" : fmt::format("{:.{}f}", figure, decimals);
  }

  std::vector<std::string> row_of(const Timing& timing) const {
    const int decimals = options_.device == Device::cpu ? 3 : 4;
    return {timing.name, cell(timing.ms, decimals), cell(timing.flops / timing.ms / 1e6, 0),
            cell(timing.yardstick_ms, decimals), cell(timing.yardstick_ms / timing.ms, 2)};
  }

  static JsonObject json_of(const Timing& timing) {
    return JsonObject()
        .add("ms", timing.ms)
        .add("gflops", timing.flops / timing.ms / 1e6)
        .add("yardstick_ms", timing.yardstick_ms);
  }

  BenchOptions options_;
  Table table_{{"", "ms", "GFLOP/s", "yardstick ms", "speed-up"}};
  std::vector<JsonObject> cases_;
  Timing total_{"all", 0, 0, 0};
};

Outcome bench_gemm(const Arguments& arguments, BenchOptions options) {
  std::vector<ProductShape> products;
  if (arguments.has("shape")) {
    refuse_others(arguments, {"shape"});
    for (const auto& sizes : parse_shapes(arguments.text("shape"), "ROWSxCOLSxDEPTH")) {
      products.push_back({sizes[0], sizes[1], sizes[2]});
    }
  } else {
    refuse_others(arguments, {"width", "context", "batch"});
    products = block_products(size_of(arguments, "batch") * size_of(arguments, "context"),
                              size_of(arguments, "width"));
  }
  options.seconds /= products.size();
  Results results(options);
  for (const ProductShape& product : products) results.add(time_gemm(product, options));
  return results.outcome("");
}

Outcome bench_polar(const Arguments& arguments, BenchOptions options) {
  refuse_others(arguments, {arguments.has("shape") ? "shape" : "width", "count", "ns-schedule"});
  require(options.precision != DType::i8, "Newton-Schulz has no int8; give --precision f32 or bf16");
  const Index width = size_of(arguments, "width");
  std::vector<std::vector<Index>> shapes{
      {3 * width, width}, {width, width}, {4 * width, width}, {width, 4 * width}};
  if (arguments.has("shape")) shapes = parse_shapes(arguments.text("shape"), "ROWSxCOLS");
  const Index count = arguments.has("count") ? size_of(arguments, "count") : arguments.has("shape") ? 1 : 4;
  const auto schedule = static_cast<optim::NsSchedule>(arguments.choice("ns-schedule"));
  const auto steps = optim::ns_coefficients(schedule, optim::default_steps(schedule));
  options.seconds /= shapes.size();
  Results results(options);
  for (const auto& sizes : shapes) results.add(time_polar({count, sizes[0], sizes[1]}, steps, options));
  return results.outcome(
      "\nGFLOP/s count the dense form, which Gyre shortens. Errors are distances from the exact polar "
      "factor.\n");
}

TransformerConfig transformer_of(const Arguments& arguments) {
  refuse_others(arguments, {"optimizer", "batch", "model", "layers", "heads", "width", "context", "vocabulary",
                            "gpt2", "attention", "qk-norm", "experts"});
  TransformerConfig config = arguments.is_on("gpt2") ? TransformerConfig::gpt2() : TransformerConfig();
  for (const auto& [name, size] : {std::pair("vocabulary", &config.vocabulary),
                                   {"layers", &config.layers},
                                   {"heads", &config.heads},
                                   {"width", &config.width},
                                   {"context", &config.context},
                                   {"experts", &config.experts}}) {
    if (arguments.has(name) || !arguments.is_on("gpt2")) *size = size_of(arguments, name);
  }
  config.attention = static_cast<AttentionKind>(arguments.choice("attention"));
  config.qk_norm = arguments.is_on("qk-norm");
  return config;
}

/// For images such as Fashion-MNIST's.
ClassifierConfig classifier_of(const Arguments& arguments) {
  refuse_others(arguments, {"optimizer", "batch", "model", "layers", "width"});
  ClassifierConfig config{.features = 784, .classes = 10, .width = size_of(arguments, "width")};
  if (arguments.has("layers")) config.layers = size_of(arguments, "layers");
  return config;
}

Outcome bench_step(const Arguments& arguments, const BenchOptions& options) {
  const bool is_mlp = arguments.choice("model") == 1;
  const ModelConfig model = is_mlp ? ModelConfig(classifier_of(arguments)) : transformer_of(arguments);
  optim::Settings optimizer = optim::defaults(arguments.text("optimizer"));
  optimizer.width = std::visit([](const auto& config) { return config.width; }, model);
  Results results(options);
  results.add(time_step(model, size_of(arguments, "batch"), optimizer, options));
  return results.outcome(
      "\nGyre's time is the whole step. The yardstick and GFLOP/s cover only the linear layers.\n");
}

Outcome run_bench(const Arguments& arguments) {
  const BenchOptions options{verified(arguments.device(), arguments.precision()), arguments.precision(),
                             arguments.number("seconds"), yardstick_on(arguments.device())};
  require(options.seconds >= 0 && options.seconds <= 3600, "seconds must be from 0 to 3600, got {}",
          options.seconds);
  const int what = parse_choice("the benchmark", arguments.text("WHAT"), "polar|gemm|step");
  if (what == 0) return bench_polar(arguments, options);
  return what == 1 ? bench_gemm(arguments, options) : bench_step(arguments, options);
}

}  // namespace

Command bench_command() {
  const TransformerConfig model;
  return {
      .name = "bench",
      .summary = "Time Newton-Schulz, matrix products or a training step, beside a BLAS",
      .options = {{"WHAT", "polar|gemm|step", "on the sizes of the model below", "", Option::Form::positional},
                  {"shape", "SHAPE,…", "other sizes: ROWSxCOLS for polar, ROWSxCOLSxDEPTH for gemm"},
                  {"count", "N", "for polar, matrices of each shape: 4, or 1 with --shape"},
                  {"ns-schedule", optim::ns_schedule_names, "for polar", "jordan"},
                  {"optimizer", "NAME", "for step", "muon"},
                  {"model", "transformer|mlp", "for step; the MLP has 784 inputs and 6 layers unless given",
                   "transformer"},
                  {"layers", "N", "blocks", std::to_string(model.layers)},
                  {"heads", "N", "attention heads", std::to_string(model.heads)},
                  {"width", "N", "of the residual stream", std::to_string(model.width)},
                  {"context", "N", "tokens in a sequence", std::to_string(model.context)},
                  {"batch", "N", "sequences in a step", "32"},
                  {"vocabulary", "N", "symbols", "36"},
                  {"attention", "mha|mla", "for step", "mha"},
                  {.name = "qk-norm", .help = "for step", .form = Option::Form::toggle},
                  {"experts", "N", "for step, of which a token takes two", "1"},
                  {.name = "gpt2",
                   .help = "for step, GPT-2's architecture, and 124M's sizes where none is given",
                   .form = Option::Form::toggle},
                  {"seconds", "X", "about how long to measure", "3"}},
      .run = run_bench,
      .trains = true};
}

}  // namespace gyre::lab
