#pragma once

#include "core/function_ref.hpp"
#include "lab/study/record.hpp"

namespace gyre::lab {

struct JobOptions {
  std::string device;
  int threads;
  /// Leaves the run's folder, with its checkpoint, under work/.
  bool keeps_folder;
};

/// Takes one of a study's runs to its end, from wherever it stopped, and saves it in the record. `watch` is
/// that of `train`.
void make_run(const Record& record, RunId id, const JobOptions& options, FunctionRef<void(Index)> watch);

}  // namespace gyre::lab
