#include "lab/run/checkpoint.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.hpp"
#include "lab/data/tokenizer_files.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/pretrained.hpp"
#include "lab/support/finite.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

constexpr const char* version_key = "gyre_format_version";
constexpr const char* format_version = "1";
constexpr std::string_view optimizer_prefix = "optim.";

bool is_pretrained_folder(const Path& model) {
  if (!is_directory(model) || exists(model / checkpoint_name)) return false;
  require(exists(model / pretrained_config_name), "{} holds no {}, nor the {} of a Hugging Face model",
          model.string(), checkpoint_name, pretrained_config_name);
  return true;
}

Vocabulary pretrained_vocabulary(const Path& folder, Index size) {
  Vocabulary vocabulary(read_tokenizer(folder), size);
  require(vocabulary.size() == size, "the tokenizer in {} has the id {}, past the model's vocab_size of {}",
          folder.string(), vocabulary.size() - 1, size);
  return vocabulary;
}

Vocabulary stored_vocabulary(const safetensors::Reader& checkpoint, Index size) {
  const std::string source = "the vocabulary of " + checkpoint.path().string();
  Vocabulary vocabulary(parse_tokenizer(checkpoint.metadata().at("vocabulary"), source), size);
  require(vocabulary.size() == size, "{} has more ids than its vocabulary_size of {}", source, size);
  return vocabulary;
}

/// All but a `gpt2` tokenizer.
RunState parse_state(const safetensors::Metadata& metadata) {
  const auto field = [&](const char* key) -> const std::string& {
    require(metadata.contains(key), "its metadata lacks {}", key);
    return metadata.at(key);
  };
  require(field(version_key) == format_version, "its format version is {}, and this Gyre reads version {}",
          field(version_key), format_version);
  RunState state{resolve(parse_config(field("config"), "its config"))};
  state.data_fingerprint = field("data_fingerprint");
  state.step = parse_integer("its step", field("step"), 0, state.settings.schedule.steps);
  state.loss_sum = parse_number("its loss_sum", field("loss_sum"));
  if (state.settings.has_images()) {
    state.images = {parse_integer("its features", field("features"), 1),
                    parse_integer("its classes", field("classes"), 1),
                    parse_number("its pixel_mean", field("pixel_mean")),
                    parse_number("its pixel_deviation", field("pixel_deviation"))};
  } else if (const std::string& text = field("vocabulary"); state.settings.data.tokenizer != Tokenizer::gpt2) {
    state.vocabulary = Vocabulary(state.settings.data.tokenizer, {text});
  }
  state.size_the_model();
  if (state.lacks_tokenizer())
    state.settings.model.vocabulary = parse_integer("its vocabulary_size", field("vocabulary_size"), 1);
  return state;
}

safetensors::Metadata metadata_of(const RunState& state) {
  safetensors::Metadata metadata{{version_key, format_version},
                                 {"config", format_config(state.settings)},
                                 {"data_fingerprint", state.data_fingerprint},
                                 {"step", std::to_string(state.step)},
                                 {"loss_sum", fmt::format("{}", state.loss_sum)}};
  if (state.settings.has_images()) {
    metadata.insert({{"features", std::to_string(state.images.features)},
                     {"classes", std::to_string(state.images.classes)},
                     {"pixel_mean", fmt::format("{}", state.images.mean)},
                     {"pixel_deviation", fmt::format("{}", state.images.deviation)}});
  } else if (const BytePairs* tokenizer = state.vocabulary.byte_pairs()) {
    metadata.insert({{"vocabulary", format_tokenizer(*tokenizer)},
                     {"vocabulary_size", std::to_string(state.vocabulary.size())}});
  } else {
    metadata["vocabulary"] = state.vocabulary.characters();
  }
  return metadata;
}

std::string describe(const TransformerConfig& config) {
  return fmt::format("a model of width {} with {} symbols", config.width, config.vocabulary);
}

std::string describe(const ClassifierConfig& config) {
  return fmt::format("an MLP of width {} from {} values to {} classes", config.width, config.features,
                     config.classes);
}

void require_own_names(const SavedModel& bare) {
  require(!are_pretrained(bare.tensors()),
          "{} holds only the weights of a GPT-2; name the folder that has its {}", bare.path().string(),
          pretrained_config_name);
}

void require_language_model(const SavedModel& saved) {
  require(!saved.settings().has_images(), "{} holds a classifier of images, not a language model",
          saved.path().string());
}

}  // namespace

void RunState::size_the_model() {
  settings.model.vocabulary =
      settings.data.tokenizer == Tokenizer::ids ? settings.data.id_count : vocabulary.size();
  settings.classifier.features = images.features;
  settings.classifier.classes = images.classes;
}

void save_checkpoint(const Path& path, const RunState& state, const Model& model,
                     const optim::Optimizer& optimizer) {
  require_finite_weights(model, state.step);
  std::map<std::string, Tensor> tensors;
  for (const Parameter& parameter : model.parameters().all()) tensors[parameter.name] = parameter.value;
  for (const auto& [key, buffer] : optimizer.state()) tensors[std::string(optimizer_prefix) + key] = buffer;
  safetensors::write(path, tensors, metadata_of(state));
}

void require_finite_weights(const Model& model, Index step) {
  for (const Parameter& parameter : model.parameters().all()) {
    if (!is_finite(parameter.value))
      throw Diverged(fmt::format("step {}: weight {} is not finite", step, parameter.name));
  }
}

SavedModel::SavedModel(const Path& path) : path_(path), is_pretrained_(is_pretrained_folder(path)) {
  if (is_pretrained_) {
    RunSettings& settings = state_.emplace().settings;
    settings.model = pretrained_config(path);
    settings.data.tokenizer = Tokenizer::gpt2;
    tensors_ = pretrained_weights(path, settings.model);
    if (holds_tokenizer(path))
      unread_vocabulary_ = [path](Index size) { return pretrained_vocabulary(path, size); };
    return;
  }
  if (is_directory(path)) path_ /= checkpoint_name;
  const auto file = std::make_shared<safetensors::Reader>(path_);
  tensors_ = tensors_of(file);
  if (!file->metadata().contains(version_key)) return;
  try {
    state_ = parse_state(file->metadata());
  } catch (const InputError& fault) {
    refuse("cannot use the checkpoint {}: {}", path_.string(), fault.what());
  }
  if (state_->lacks_tokenizer())
    unread_vocabulary_ = [file](Index size) { return stored_vocabulary(*file, size); };
}

const RunState& SavedModel::state_so_far() const {
  if (state_) return *state_;
  require_own_names(*this);
  refuse(
      "{} is no Gyre checkpoint: it has no configuration or vocabulary; `gyre train --init FILE --steps 0` "
      "makes one",
      path_.string());
}

const RunState& SavedModel::state() const {
  if (unread_vocabulary_) state_->vocabulary = unread_vocabulary_(settings().model.vocabulary);
  unread_vocabulary_ = nullptr;
  return state_so_far();
}

const Vocabulary& SavedModel::vocabulary() const {
  require_language_model(*this);
  require(!state().lacks_tokenizer(), "{} holds no tokenizer; copy the model's tokenizer.json into it",
          path_.string());
  return state().vocabulary;
}

Given SavedModel::inherited_settings() const {
  Given inherited;
  if (state_) {
    const Given saved = recorded_values(state_->settings);
    for (const char* name :
         {"model",   "bottleneck",     "tokenizer", "alphabet",   "layers",  "heads",        "width",
          "context", "positions",      "attention", "query-rank", "kv-rank", "rotary-size",  "qk-norm",
          "experts", "active-experts", "tie-head",  "head-bias",  "gelu",    "norm-epsilon", "vocabulary"}) {
      if (saved.contains(name)) inherited[name] = saved.at(name);
    }
    return inherited;
  }
  require_own_names(*this);
  const auto matrix = [&](const std::string& name) {
    const safetensors::Entry* entry = tensors_.contains(name) ? tensors_.at(name).entry : nullptr;
    return entry != nullptr && entry->shape.rank() == 2 ? entry : nullptr;
  };
  Index layers = 0;
  while (matrix(fmt::format("blocks.{}.attn.out.weight", layers)) != nullptr) ++layers;
  if (layers > 0) inherited["layers"] = std::to_string(layers);
  const auto take_size = [&](const char* setting, const std::string& weight, int axis) {
    const safetensors::Entry* entry = matrix(weight);
    if (entry != nullptr) inherited[setting] = std::to_string(entry->shape[axis]);
    return entry != nullptr;
  };
  if (take_size("width", "layers.0.weight", 0)) {
    while (matrix(fmt::format("layers.{}.weight", layers)) != nullptr) ++layers;
    inherited.insert({{"model", "mlp"}, {"layers", std::to_string(layers + 1)}});
    take_size("bottleneck", fmt::format("layers.{}.weight", layers / 2), 0);
  }
  take_size("width", "embed.weight", 1);
  if (take_size("context", "positions.weight", 0)) inherited["positions"] = "learned";
  if (take_size("query-rank", "blocks.0.attn.q_down.weight", 0)) inherited["attention"] = "mla";
  take_size("kv-rank", "blocks.0.attn.kv_down.weight", 0);
  take_size("rotary-size", "blocks.0.attn.k_rotary.weight", 0);
  take_size("experts", "blocks.0.mlp.router.weight", 0);
  if (tensors_.contains("blocks.0.attn.q_norm.weight")) inherited["qk-norm"] = "true";
  return inherited;
}

Transformer SavedModel::model(Device device) const {
  require_language_model(*this);
  const TransformerConfig& config = settings().model;
  // The weights, their gradients, a packed copy, and RoPE's table.
  require_memory(
      sizeof(float) * (3 * config.parameter_count() + 1.0 * config.context * config.width / config.heads),
      "the model of " + path_.string(), device);
  Transformer model(config, std::nullopt, device);
  load_into(model);
  return model;
}

Classifier SavedModel::classifier(Device device) const {
  require(settings().has_images(), "{} holds a language model, not a classifier of images", path_.string());
  const ClassifierConfig& config = settings().classifier;
  require_memory(sizeof(float) * 3 * config.parameter_count(), "the model of " + path_.string(), device);
  Classifier model(config, std::nullopt, device);
  load_into(model);
  return model;
}

std::unique_ptr<Model> SavedModel::any_model(Device device) const {
  if (settings().has_images()) return std::make_unique<Classifier>(classifier(device));
  return std::make_unique<Transformer>(model(device));
}

void SavedModel::load_into(const Model& model) const {
  const std::string path = path_.string();
  const std::string wanted = std::visit([](const auto& config) { return describe(config); }, model.sizes());
  std::set<std::string> loaded;
  for (const Parameter& parameter : model.parameters().all()) {
    require(tensors_.contains(parameter.name), "{} lacks the weight {}", path, parameter.name);
    const SavedTensor& saved = tensors_.at(parameter.name);
    const Shape& shape = parameter.value.shape();
    const bool has_more_positions =
        parameter.name == "positions.weight" && saved.shape().rank() == 2 && saved.shape()[0] > shape[0];
    require((has_more_positions ? saved.shape().with(0, shape[0]) : saved.shape()) == shape,
            "{}: {} is {}, but {} needs {}", path, parameter.name, saved.shape(), wanted, shape);
    parameter.value.copy_from(saved.read().slice(0, shape[0]));
    loaded.insert(parameter.name);
  }
  for (const auto& [name, tensor] : tensors_) {
    require(loaded.contains(name) || name.starts_with(optimizer_prefix),
            "{} holds {}, for which the model has no place", path, name);
  }
  release_idle_memory();
}

void SavedModel::load_into(optim::Optimizer& optimizer) const {
  std::map<std::string, Tensor> buffers;
  for (const auto& [name, saved] : tensors_) {
    if (!name.starts_with(optimizer_prefix)) continue;
    const Tensor& buffer = buffers[name.substr(optimizer_prefix.size())] = saved.file->tensor(*saved.entry);
    // Not is_finite: Adam's squares may overflow in a sound run.
    require(std::ranges::none_of(buffer.span(), [](float x) { return std::isnan(x); }), "{}: {} holds a NaN",
            path_.string(), name);
  }
  optimizer.restore(buffers, step());
  buffers.clear();
  release_idle_memory();
}

}  // namespace gyre::lab
