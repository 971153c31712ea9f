#include "lab/learner.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre::lab {
namespace {

void check(const Batch& batch) {
  const Shape& shape = batch.inputs.shape();
  require(shape.rank() == 2, "batch: inputs must be [sequences, positions], got {}", shape);
  require(batch.targets.shape() == shape, "batch: targets {} do not fit inputs {}", batch.targets.shape(),
          shape);
  require(!batch.weights || batch.weights.shape() == shape, "batch: weights {} do not fit inputs {}",
          batch.weights.shape(), shape);
}

double total_weight(const Batch& batch) {
  if (!batch.weights) return batch.targets.size();
  const std::span<float> weights = batch.weights.span();
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

/// Names the first weight that is not finite. Without one, the forward pass itself has overflowed.
std::string cause_of_divergence(const Transformer& model) {
  for (const Parameter& parameter : model.parameters().all()) {
    if (!std::ranges::all_of(parameter.value.values(), [](float x) { return std::isfinite(x); })) {
      return fmt::format("weight {} is not finite", parameter.name);
    }
  }
  return "the activations overflowed";
}

}  // namespace

Sharding Sharding::of(Index sequences, Index positions, Index width, Index least_shards) {
  require(sequences >= 1 && positions >= 1, "a batch needs a token, got {} sequences of {}", sequences,
          positions);
  require(least_shards >= 1, "accumulate must be at least 1, got {}", least_shards);
  // A narrow model's shard fits in a core's cache. A wide one's cannot, so it takes more rows per weight read.
  const Index tokens = width <= 256 ? 256 : 512;
  return {sequences, std::max<Index>(std::min(tokens / positions, sequences / least_shards), 1)};
}

Tensor Sharding::part(const Tensor& tensor, Index shard) const {
  if (!tensor) return {};
  return tensor.slice(first(shard), std::min(per_shard, sequences - first(shard)));
}

double compute_gradients(const Transformer& model, const Batch& batch, const StepOptions& options) {
  check(batch);
  const Sharding sharding =
      Sharding::of(batch.inputs.size(0), batch.inputs.size(1), model.config().width, options.accumulate);
  const double divisor = total_weight(batch);
  const PackedWeights packed = model.parameters().pack(options.precision, Passes::forward_and_backward);
  return differentiate(model.parameters().leaves(), sharding.count(), [&](Index shard) {
    const Var logits = model.logits(
        sharding.part(batch.inputs, shard),
        {.precision = options.precision, .dropout = options.dropout, .first_sequence = sharding.first(shard)});
    return cross_entropy(logits, sharding.part(batch.targets, shard),
                         {.weights = sharding.part(batch.weights, shard), .divisor = divisor});
  });
}

double train_step(const Transformer& model, optim::Optimizer& optimizer, const Batch& batch,
                  const StepOptions& options, float schedule_factor) {
  const double loss = compute_gradients(model, batch, options);
  if (!std::isfinite(loss)) {
    throw Diverged(fmt::format("step {}: the loss is not finite: {}", optimizer.steps_taken() + 1,
                               cause_of_divergence(model)));
  }
  optimizer.step(schedule_factor);
  return loss;
}

}  // namespace gyre::lab
