#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/parallel.hpp"
#include "lab/data/dataset.hpp"
#include "optim/recipes.hpp"
#include "optim/schedule.hpp"

namespace gyre::lab {

enum class Architecture : std::uint8_t { transformer, mlp };

/// Everything about a training run. The model's vocabulary, or its features and classes, are left to the data.
struct RunSettings {
  DataSettings data;
  Architecture architecture = Architecture::transformer;
  TransformerConfig model;
  /// Its layers and width follow the model's.
  ClassifierConfig classifier;
  optim::Settings optimizer = optim::defaults("muon");
  double clip = 0;
  optim::Schedule schedule;
  Index batch = 32;
  Index accumulate = 1;
  Index eval_every = 100;
  Index seed = 7;
  DType precision = DType::f32;
  Device device = Device::cpu;
  std::string init;
  bool project = false;

  // These change no result, so a run does not record them.
  int threads = thread_count();
  std::string out;
  bool resume = false;
  bool json = false;

  bool has_images() const { return architecture == Architecture::mlp; }
  ModelConfig sizes() const { return has_images() ? ModelConfig(classifier) : ModelConfig(model); }
  /// The targets in each of a batch's sequences.
  Index positions() const { return has_images() ? 1 : model.context; }
};

/// One row of the table from which flags, configuration keys, config.toml and the resume check all follow.
struct Setting {
  enum class Kind : std::uint8_t { text, number, pair, truth };

  std::string name;
  Kind kind;
  /// What stands for the value in the help.
  std::string placeholder;
  std::string help;
  /// Takes a value as it is typed after the flag.
  std::function<void(std::string_view)> parse;
  /// Gives the value in that form; empty if it has none.
  std::function<std::string()> print;
  std::string group;
  /// If the other settings leave this one no effect: what it would need.
  std::string lacks;
  bool recorded = true;
  /// The value at which a run leaves it out of its record, so that older runs and studies resolve as they did.
  std::string implied;

  Setting only_with(bool condition, const std::string& requirement) &&;
  Setting unrecorded() &&;
  Setting recorded_unless(const std::string& value) &&;
};

/// The rows read and write `settings`, which must outlive them.
std::vector<Setting> settings_table(RunSettings& settings);

/// Values as they are typed, by the setting's name.
using Given = std::map<std::string, std::string>;

/// For a fresh transformer, unless another is given.
inline constexpr const char* usual_optimizer = "tether";

/// The settings that name files.
inline constexpr std::array path_keys{"data", "val-data", "init", "tokenizer-dir"};

Given merged(Given under, const Given& over);

/// Reads each value over the defaults, without asking whether they fit together.
RunSettings parse_settings(Given given);
/// Also refuses an unknown name, a value out of range, and a setting that would have no effect.
RunSettings resolve(const Given& given);

/// A configuration file's values under those of the flags. Keys that only the flags make useless are left out,
/// with a notice, so that one run's file can start a run with another optimizer.
Given overlay(Given file, const Given& flags);

/// Every recorded setting that has an effect. Resolving it gives these settings again.
Given recorded_values(RunSettings settings);

/// The settings of a saved run, for continuing it. Refuses a given value that differs from the saved one,
/// except for the device and for paths: files may move, and the data's fingerprint guards their contents.
RunSettings resolve_to_resume(const Given& saved, const Given& given);

}  // namespace gyre::lab
