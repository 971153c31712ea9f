#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <string>

#include "core/function_ref.hpp"
#include "kernels/view.hpp"

// The control flow around kernels. The CPU runs a kernel when it is called. A GPU only queues it, so whatever a
// step decides must be decided on the device, and the host learns of it later.

namespace gyre::kernels {

/// Runs jobs of which none writes what another touches: on the CPU's threads as parallel_jobs does, or as
/// branches of a GPU's graph. Costs are in FLOPs, roughly.
void side_by_side(Device device, std::span<const double> costs, FunctionRef<void(Index)> job);
/// The same for jobs of about one cost, as parallel_for runs them.
void side_by_side(Device device, Index count, FunctionRef<void(Index)> job);

/// Kernel calls of which none writes what another touches. A GPU's graph gets a branch for each, and the CPU,
/// whose threads are busy with shards, runs them in order.
void in_any_order(Device device, std::initializer_list<FunctionRef<void()>> jobs);

/// The kernels that `work` calls do nothing if the flag, which lives on the device, is set when their turn
/// comes.
void unless(Device device, const std::int32_t* flag, FunctionRef<void()> work);

/// On a GPU, the kernels that `work` calls go out together as one graph, which is kept for the next call. If
/// `work` reads a result on the host, they go out one by one instead.
void as_one_graph(Device device, FunctionRef<void()> work);

/// What runs `work` again, for a benchmark. On a GPU that is a graph of the kernels that it called once, so
/// its operands must stay where they are, and no block may be taken from the pool meanwhile and kept.
std::function<void()> captured(Device device, const std::function<void()>& work);

/// Waits for every kernel called so far.
void finish(Device device);

/// What the device has found out about a run's steps.
struct Verdict {
  static constexpr std::int32_t the_loss = -1;

  /// Set by the first step with a loss or a gradient that is not finite. Later checks then change nothing.
  std::int32_t halted;
  /// That gradient's place, or the_loss.
  std::int32_t culprit;
  Index halted_step;
  /// Of all the gradients together, at the last step that passed.
  double gradient_norm;
  /// min(1, clip/gradient_norm), or 1 without a clip.
  float clip_factor;
};

/// Adds a step to a verdict. Each view is one dense f32 row.
struct CheckStep {
  Verdict* verdict;
  std::span<const View> gradients;
  /// May be absent.
  View losses;
  float clip;
  Index step;
};

void check_step(Device device, const CheckStep& check);

/// All of the above, for a backend that queues its kernels.
struct Queue {
  void (*side_by_side)(std::span<const double> costs, FunctionRef<void(Index)> job);
  void (*unless)(const std::int32_t* flag, FunctionRef<void()> work);
  void (*as_one_graph)(FunctionRef<void()> work);
  std::function<void()> (*captured)(FunctionRef<void()> work);
  void (*finish)();
  void (*check_step)(const CheckStep&);
  /// What the device calls itself.
  std::string (*name)();
  int (*multiprocessors)();
  /// For a library whose work is to join the queue.
  void* (*native_stream)();
};

}  // namespace gyre::kernels
