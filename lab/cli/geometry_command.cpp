#include <array>
#include <cmath>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/run/checkpoint.hpp"
#include "lab/run/pretrained.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

using optim::ShapeScale;

constexpr Index largest_size = std::numeric_limits<std::int32_t>::max();
/// The width of AlphaFold3's tokens, at which the published table of these errors is exact.
constexpr Index bare_reference_width = 768;

constexpr std::array<std::pair<const char*, ShapeScale>, 3> rules{
    {{"mup", ShapeScale::mup}, {"keller", ShapeScale::keller}, {"moonshot", ShapeScale::moonshot}}};

struct Layer {
  std::string name;
  Index in, out;
};

/// In percent: how far a rule's step is from √(out/in), once the rate suits a square layer of that width.
double rate_error(ShapeScale rule, const Layer& layer, Index reference_width) {
  const double step =
      shape_factor(rule, layer.out, layer.in) / shape_factor(rule, reference_width, reference_width);
  return 100 * (step / shape_factor(ShapeScale::mup, layer.out, layer.in) - 1);
}

std::string percent(double error) { return std::abs(error) < 0.05 ? "0%" : fmt::format("{:+.1f}%", error); }

Layer parse_shape(const std::string& typed) {
  const auto sizes = split(typed, ':');
  require(sizes.size() == 2, "shape must be IN:OUT, as in 768:128, got '{}'", typed);
  return {typed, parse_integer("a shape's IN", sizes[0], 1, largest_size),
          parse_integer("a shape's OUT", sizes[1], 1, largest_size)};
}

/// The matrices that Muon takes, as it sees them.
std::vector<Layer> layers_of(const Model& model) {
  std::vector<Layer> layers;
  for (const Parameter& parameter : model.parameters().all()) {
    if (!is_hidden_matrix(parameter.role)) continue;
    layers.push_back({parameter.name, parameter.view.cols, parameter.view.rows});
  }
  return layers;
}

/// A bare file tells no roles, so these are all its matrices.
std::vector<Layer> layers_of(const SavedModel& bare) {
  std::vector<Layer> layers;
  for (const SavedTensor& matrix : matrices_among(bare.tensors())) {
    layers.push_back({matrix.entry->name, matrix.view().cols, matrix.view().rows});
  }
  require(!layers.empty(), "{} holds no matrix of floats", bare.path().string());
  return layers;
}

Outcome run_geometry(const Arguments& arguments) {
  require(arguments.has("MODEL") || arguments.has("shape"), "give a MODEL, or --shape IN:OUT");
  std::vector<Layer> layers;
  Index reference_width = bare_reference_width;
  if (arguments.has("MODEL")) {
    const SavedModel saved(arguments.text("MODEL"));
    layers = saved.is_bare() ? layers_of(saved) : layers_of(*saved.any_model());
    if (!saved.is_bare()) reference_width = saved.settings().model.width;
  }
  if (arguments.has("shape")) {
    for (const std::string& typed : arguments.given().at("shape")) layers.push_back(parse_shape(typed));
  }
  if (arguments.has("reference-width")) reference_width = arguments.integer("reference-width", 1, largest_size);

  Table table{{"layer", "in", "out"}};
  for (const auto& [name, rule] : rules) table[0].emplace_back(name);
  std::vector<JsonObject> objects;
  for (const Layer& layer : layers) {
    table.push_back({layer.name, std::to_string(layer.in), std::to_string(layer.out)});
    objects.push_back(JsonObject().add("name", layer.name).add("in", layer.in).add("out", layer.out));
    for (const auto& [name, rule] : rules) {
      const double error = rate_error(rule, layer, reference_width);
      table.back().push_back(percent(error));
      objects.back().add(fmt::format("{}_error_percent", name), error);
    }
  }
  return {JsonObject().add("reference_width", reference_width).add("layers", objects),
          fmt::format("Error of each layer's learning rate against sqrt(out/in), at reference width {0}:\n"
                      "the rate is taken to be right for a {0}x{0} layer.\n\n{1}",
                      reference_width, format_table(table))};
}

}  // namespace

Command geometry_command() {
  return {.name = "geometry",
          .summary = "List each layer's learning-rate error under each shape scaling",
          .options = {{.name = "MODEL",
                       .placeholder = "MODEL",
                       .help = "a run's folder, a Hugging Face GPT-2 folder, or any safetensors file",
                       .form = Option::Form::optional},
                      {.name = "shape",
                       .placeholder = "IN:OUT",
                       .help = "a bare layer; may be repeated",
                       .form = Option::Form::repeated},
                      {"reference-width", "N",
                       fmt::format("where the rate was tuned; the model's width, or else {}",
                                   bare_reference_width)}},
          .run = run_geometry,
          .computes = false};
}

}  // namespace gyre::lab
