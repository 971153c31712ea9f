#pragma once

#include "lab/run/metrics.hpp"
#include "lab/run/settings.hpp"

namespace gyre::lab {

struct RunResult {
  Path folder;
  RunSettings settings;
  /// Every evaluation, from step 0.
  std::vector<Metrics> history;
  /// Of this call alone.
  double seconds = 0;
};

struct TrainOptions {
  /// All of them call `train` together. Rank 0 alone writes, and reports.
  const Ranks& ranks = Ranks::alone();
  /// Gets the run's folder, while that is still locked, when the run ends, stops or diverges.
  std::function<void(const Path&)> report;
  /// Gets the count of steps taken, before each further one and before a stop.
  std::function<void(Index)> watch = [](Index) {};
};

/// Takes a run to its last step, in its folder: from the start, or with `resume` from wherever it stopped. Bad
/// input is refused before anything is written. SIGINT and SIGTERM save a checkpoint, and then throw Error.
RunResult train(const Given& given, const TrainOptions& options = {});

}  // namespace gyre::lab
