#include "lab/run/settings.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "lab/support/terminal.hpp"

namespace gyre::lab {
namespace {

void validate_model(RunSettings settings) {
  const std::string& source = settings.data.source;
  require(!settings.has_images() || !is_built_in(source) || source == "fashion-mnist",
          "model mlp classifies images, and {} is a text; give --data fashion-mnist, or CIFAR-10 or IDX files",
          source);
  settings.model.vocabulary = settings.classifier.features = settings.classifier.classes = 1;
  std::visit([](const auto& config) { config.validate(); }, settings.sizes());
  require(!settings.model.tie_head || !settings.optimizer.frame_head,
          "frame-head needs a head of its own: a tied one is the embedding table, which goes to Adam");
  require(settings.optimizer.qk_clip == 0 || !settings.has_images(),
          "QK-Clip limits attention logits, and model mlp has no attention");
  require(settings.optimizer.qk_clip == 0 || !settings.model.qk_norm,
          "QK-Clip rescales queries and keys, which qk-norm would undo; choose one of them");
}

void validate(const RunSettings& settings) {
  const DataSettings& data = settings.data;
  require(
      !data.source.empty(),
      "there is nothing to learn: give --data a text file, copy or tinyshakespeare, or images for --model mlp");
  require(data.alphabet == Alphabet::full || (data.tokenizer == Tokenizer::chars && !data.is_copy_task()),
          "alphabet basic needs the chars tokenizer, and data other than copy");
  require(data.tokenizer != Tokenizer::gpt2 || !data.is_copy_task(),
          "the copy task scores single letters, which the gpt2 tokenizer would merge");
  require(data.copy.answer_weight > 0 && data.copy.answer_weight <= 1e6,
          "copy-weight must be above 0 and at most a million, got {}", data.copy.answer_weight);
  validate_model(settings);
  settings.optimizer.validate();
  require(settings.clip >= 0, "clip must be at least 0, got {}", settings.clip);
  require(settings.accumulate <= settings.batch, "accumulate must be at most the batch of {}, got {}",
          settings.batch, settings.accumulate);
}

/// Tether needs attention to bound, weights that it may alter, and no other bound beside it.
const char* default_optimizer(const Given& given) {
  const bool is_mlp = given.contains("model") && given.at("model") == "mlp";
  const bool has_other_bound = given.contains("spectral-bound") || given.contains("qk-clip");
  return is_mlp || given.contains("init") || has_other_bound ? "muon" : usual_optimizer;
}

/// So that a recorded configuration works from any folder.
void make_absolute(std::string& path) {
  if (!path.empty()) path = absolute(Path(path)).string();
}

}  // namespace

Given merged(Given under, const Given& over) {
  for (const auto& [name, value] : over) under[name] = value;
  return under;
}

RunSettings parse_settings(Given given) {
  RunSettings settings;
  given.emplace("precision", "auto");
  given.emplace("optimizer", default_optimizer(given));
  for (const Setting& setting : settings_table(settings)) {
    if (given.contains(setting.name)) setting.parse(given.at(setting.name));
  }
  if (settings.data.is_copy_task() && !given.contains("context")) settings.model.context = CopyTask::context;
  if (settings.has_images() && !given.contains("layers")) settings.model.layers = settings.classifier.layers;
  if (!settings.has_images() && settings.data.holds_tokens(settings.data.source)) {
    if (!given.contains("tokenizer")) settings.data.tokenizer = Tokenizer::ids;
    if (!given.contains("val-tokens")) settings.data.validation_tokens = Index{1} << 17;
  }
  settings.classifier.layers = settings.model.layers;
  settings.classifier.width = settings.model.width;
  settings.optimizer.width = settings.model.width;
  settings.optimizer.run_steps = settings.schedule.steps;
  settings.optimizer.seed = settings.seed;
  return settings;
}

RunSettings resolve(const Given& given) {
  RunSettings settings = parse_settings(given);
  const std::vector<Setting> table = settings_table(settings);
  for (const auto& [name, value] : given) {
    const auto setting = std::ranges::find(table, name, &Setting::name);
    require(setting != table.end(), "unknown setting '{}'", name);
    require(setting->lacks.empty(), "{} would have no effect: it needs {}", name, setting->lacks);
  }
  validate(settings);
  for (std::string* source : {&settings.data.source, &settings.data.validation_source}) {
    if (!is_built_in(*source)) make_absolute(*source);
  }
  make_absolute(settings.init);
  make_absolute(settings.data.tokenizer_folder);
  return settings;
}

Given overlay(Given file, const Given& flags) {
  RunSettings before = parse_settings(file), after = parse_settings(merged(file, flags));
  const std::vector<Setting> rows_before = settings_table(before), rows_after = settings_table(after);
  std::string left_out;
  for (std::size_t i = 0; i < rows_after.size(); ++i) {
    const std::string& name = rows_after[i].name;
    if (rows_before[i].lacks.empty() && !rows_after[i].lacks.empty() && file.erase(name) > 0)
      left_out += " " + name;
  }
  if (!left_out.empty()) tell("the flags leave these keys of the configuration no effect:" + left_out);
  return merged(file, flags);
}

Given recorded_values(RunSettings settings) {
  Given values;
  for (const Setting& setting : settings_table(settings)) {
    if (setting.recorded && setting.lacks.empty() && setting.print() != setting.implied)
      values[setting.name] = setting.print();
  }
  return values;
}

RunSettings resolve_to_resume(const Given& saved, const Given& given) {
  Given now = merged(saved, given);
  if (saved.contains("precision") && now.at("precision") == "auto") now["precision"] = saved.at("precision");
  RunSettings before = parse_settings(saved), after = parse_settings(now);
  const std::vector<Setting> rows_before = settings_table(before), rows_after = settings_table(after);
  for (std::size_t i = 0; i < rows_after.size(); ++i) {
    const std::string &name = rows_after[i].name, was = rows_before[i].print(), is = rows_after[i].print();
    const bool has_moved =
        std::ranges::contains(path_keys, name) && !was.empty() && was != "copy" && is != "copy";
    require(was == is || !rows_after[i].recorded || has_moved || name == "device",
            "cannot resume: {} is {} here, but {} in the saved run", name, is, was.empty() ? "not set" : was);
  }
  return resolve(now);
}

}  // namespace gyre::lab
