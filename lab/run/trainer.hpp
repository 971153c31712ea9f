#pragma once

#include "lab/run/task.hpp"
#include "optim/update_diagnostics.hpp"

namespace gyre::lab {

/// A run in memory: its data, model and optimizer at some step. Both ways to make one refuse a run that would
/// not fit in memory, before they allocate it. Each rank makes its own, and all step, evaluate and save
/// together.
class Trainer {
 public:
  /// At step 0, with random weights or those of `init`.
  static Trainer start(const RunSettings& settings, const SavedModel* init,
                       const Ranks& ranks = Ranks::alone());
  /// Where the checkpoint left off. Refuses data that has changed since.
  static Trainer resume(const RunSettings& settings, const SavedModel& checkpoint,
                        const Ranks& ranks = Ranks::alone());

  const RunState& state() const { return state_; }
  const Task& task() const { return *task_; }

  /// Takes that many steps, and returns the loss before the last.
  double step(Index count = 1);
  /// How many steps to ask for at once, so that a GPU seldom waits for the host nor the user for the GPU.
  Index steps_at_once() const;
  /// Ends a stretch of steps with its line of metrics. Throws Diverged if the model is no longer finite.
  Metrics evaluate();
  /// Rank 0 writes.
  void save(const Path& path);

 private:
  Trainer(RunState state, Encoding encoding, Seed seed, const Ranks& ranks);

  const Ranks& ranks() const { return task_->ranks(); }
  const Model& model() const { return task_->model(); }
  Batch batch(Index step) const { return task_->batch(state_.settings.seed, step, state_.settings.batch); }
  StepOptions step_options(Index step) const;

  RunState state_;
  std::unique_ptr<Task> task_;
  optim::Optimizer optimizer_;
  /// Of the last step that an evaluation follows.
  optim::UpdateSummary update_;
};

/// Roughly: six for each weight and token.
double flops_per_step(const RunSettings& settings);

}  // namespace gyre::lab
