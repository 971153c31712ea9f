#pragma once

#include "core/file.hpp"

namespace gyre::lab {

inline constexpr const char* config_name = "config.toml";
inline constexpr const char* metrics_name = "metrics.jsonl";
inline constexpr const char* checkpoint_name = "checkpoint.safetensors";
inline constexpr const char* report_name = "report.html";

bool holds_run(const Path& folder);

/// Refuses a command's output file if that would replace a run's configuration, metrics or checkpoint.
void require_no_run_file(const Path& output);

/// With its parents. Returns its argument.
Path create_folder(const Path& folder);

/// Creates runs/LABEL-N, with the first N that is free.
Path create_numbered_folder(std::string_view label);

/// A run's folder, which no other process can write to while this object lives.
class RunFolder {
 public:
  /// Creates the folder if it is missing. Refuses one that is in use.
  explicit RunFolder(const Path& path);

  const Path& path() const { return lock_.path(); }
  Path operator/(const char* name) const { return path() / name; }

 private:
  File lock_;
};

}  // namespace gyre::lab
