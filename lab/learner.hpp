#pragma once

#include <functional>

#include "lab/ranks/ranks.hpp"
#include "models/transformer.hpp"
#include "optim/optimizer.hpp"

namespace gyre::lab {

/// One step's sequences on the host, each tensor [sequences, positions]. For a classifier, each sequence is an
/// example with a row of features and one target.
struct Batch {
  Tensor inputs, targets;
  /// How often each target counts in the loss; once if absent.
  Tensor weights;

  /// The whole step's batch, where this is one rank's part of it. Such a part may be empty.
  struct Whole {
    Index first_sequence, targets;
    /// Of all its targets together.
    double weight;
  };
  std::optional<Whole> whole;
};

/// What a batch asks of a device.
struct Workload {
  ModelConfig model;
  Device device;
  DType precision;
  Passes passes;
  Index sequences, positions;
  Index least_shards = 1;

  /// The bytes that its passes hold at once, on the threads in use.
  double activation_bytes() const;
};

/// How a batch is cut into shards. It follows from the sizes and a GPU's capacity, never from the thread count
/// or from what else is running.
struct Sharding {
  Index sequences;
  Index per_shard;

  /// At least the workload's least number of them, as far as the sequences go.
  static Sharding of(const Workload& work);

  Index count() const { return ceil_div(sequences, per_shard); }
  Index first(Index shard) const { return shard * per_shard; }
  /// A shard's part of a tensor whose first axis is the sequences.
  Tensor part(const Tensor& tensor, Index shard) const;
};

struct StepOptions {
  /// i8 is bf16, with the hidden matrices' products in int8.
  DType precision = DType::f32;
  /// The least number of shards.
  Index accumulate = 1;
  /// This step's stream.
  Random dropout{0};
  /// Fills the peaks of the parameters' LogitRows.
  bool watch_logits = false;
};

/// Leaves the gradients of the batch's weighted mean loss in the model's parameters, and returns that loss.
/// Those of a batch's parts add up to the whole's.
double compute_gradients(const Model& model, const Batch& batch, const StepOptions& options);

/// One whole training step. Returns the loss before it. If the loss or a gradient is not finite, throws
/// Diverged with the step and the tensor, and changes no weight or state.
double train_step(const Model& model, optim::Optimizer& optimizer, const Batch& batch,
                  const StepOptions& options, float schedule_factor = 1);

struct Step {
  Batch batch;
  StepOptions options;
  float schedule_factor = 1;
  /// Runs when the gradients are queued, and their scratch is free.
  std::function<void()> before_update = [] {};
};

/// The same for steps 0 … count − 1, whose batches are cut alike. On a GPU each is one graph, which the host
/// prepares while the last one runs; it waits only at the end. The steps before one that diverges stay taken.
/// With several ranks, each gives its part of the batch and an optimizer that has them as its peers.
std::vector<double> train_steps(const Model& model, optim::Optimizer& optimizer, Index count,
                                FunctionRef<Step(Index)> step_of, const Ranks& ranks = Ranks::alone());

}  // namespace gyre::lab
