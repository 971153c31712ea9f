#pragma once

#include "models/transformer.hpp"
#include "optim/optimizer.hpp"

namespace gyre::lab {

/// One step's sequences, each tensor [sequences, positions].
struct Batch {
  Tensor inputs, targets;
  /// How often each target counts in the loss; once if absent.
  Tensor weights;
};

/// How a batch is cut into shards. It follows from the sizes alone, never from the thread count.
struct Sharding {
  Index sequences;
  Index per_shard;

  /// At least `least_shards` of them, as far as the sequences go.
  static Sharding of(Index sequences, Index positions, Index width, Index least_shards = 1);

  Index count() const { return ceil_div(sequences, per_shard); }
  Index first(Index shard) const { return shard * per_shard; }
  /// A shard's part of a tensor whose first axis is the sequences.
  Tensor part(const Tensor& tensor, Index shard) const;
};

struct StepOptions {
  DType precision = DType::f32;
  /// The least number of shards.
  Index accumulate = 1;
  /// This step's stream.
  Random dropout = Random();
};

/// Leaves the gradients of the batch's weighted mean loss in the model's parameters, and returns that loss.
double compute_gradients(const Transformer& model, const Batch& batch, const StepOptions& options);

/// One whole training step. Returns the loss before it. If the loss or a gradient is not finite, throws
/// Diverged with the step and the tensor, and changes no weight or state.
double train_step(const Transformer& model, optim::Optimizer& optimizer, const Batch& batch,
                  const StepOptions& options, float schedule_factor = 1);

}  // namespace gyre::lab
