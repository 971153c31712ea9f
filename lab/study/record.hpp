#pragma once

#include "lab/run/metrics.hpp"
#include "lab/study/registration.hpp"

namespace gyre::lab {

/// A run that has ended.
struct StudyRun {
  Given settings;
  std::vector<Metrics> history;
  /// Why it diverged; empty if it reached its last step.
  std::string divergence;
  /// The instruction set, or the GPU's.
  std::string isa;
  /// Over all the times that it was started.
  double seconds = 0;

  /// One that is a number, even where a run leaves it out of its record.
  double setting(const std::string& name) const;
  /// NaN if that evaluation lacks it.
  double at(const Metrics& evaluation, const Quantity& quantity) const;
  /// NaN if it has no such metric. After a divergence, a loss or an accuracy is infinitely bad, and all else
  /// NaN.
  double read(const Quantity& quantity) const;
  /// For choosing among runs: lower is better, and one that diverged is worst.
  double badness(const Quantity& quantity) const {
    return divergence.empty() ? quantity.sign() * read(quantity) : INFINITY;
  }
};

struct RunId {
  const Variant* variant;
  Index seed;
};

/// A registered study with its folder, which holds a file for each run that has ended.
class Record {
 public:
  Record(const Study& study, Path folder);

  const Study& study() const { return study_; }
  const Registration& registration() const { return registration_; }
  const Path& folder() const { return folder_; }

  /// Variants with the same settings share their runs, under one name.
  std::string name_of(RunId id) const;
  /// With the seed.
  Given settings_of(RunId id) const;

  /// Null if it has not ended. Refuses a file of another registration or of other settings, or one cut short.
  const StudyRun* find(RunId id) const;
  void save(RunId id, const StudyRun& run) const;

  /// The candidate that is scored; null while a run that decides it is missing.
  const Variant* selected(const Point& point) const;
  /// The runs of the selection, and then those that score what `choose` gives for each point, each once.
  std::vector<RunId> runs(const std::function<std::vector<const Variant*>(const Point&)>& choose) const;
  /// All the runs that a verdict needs. The first candidate stands in for one that is not yet selected.
  std::vector<RunId> planned_runs() const;
  std::vector<RunId> missing_runs() const;
  void require_complete() const;

  // Of a complete record.
  /// The selected candidate's runs, seed by seed.
  std::vector<const StudyRun*> scores(const Point& point) const;
  /// Each variant that was tried, with its runs: the selection's if the point is tuned, and else the scores.
  std::vector<std::vector<const StudyRun*>> trials(const Point& point) const;

 private:
  Path file_of(RunId id) const { return folder_ / runs_name / (name_of(id) + ".jsonl"); }

  const Study& study_;
  Path folder_;
  Registration registration_;
  std::map<std::string, std::string> shared_names_;
  mutable std::map<std::string, StudyRun> found_;
};

}  // namespace gyre::lab
