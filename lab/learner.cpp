#include "lab/learner.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/arithmetic.hpp"
#include "autograd/tape.hpp"
#include "core/device.hpp"
#include "core/error.hpp"
#include "kernels/backend.hpp"

namespace gyre::lab {
namespace {

void check(const Batch& batch) {
  const Shape& shape = batch.inputs.shape();
  require(shape.rank() == 2, "batch: inputs must be [sequences, positions], got {}", shape);
  const Shape& targets = batch.targets.shape();
  require(targets == (batch.inputs.dtype() == DType::i32 ? shape : Shape{shape[0]}),
          "batch: targets {} do not fit inputs {}", targets, shape);
  require(!batch.weights || batch.weights.shape() == targets, "batch: weights {} do not fit inputs {}",
          batch.weights.shape(), shape);
}

double total(const Tensor& tensor) {
  const std::vector<float> values = tensor.values();
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// Names the first weight that is not finite. Without one, the forward pass itself has overflowed.
std::string cause_of_divergence(const Model& model) {
  for (const Parameter& parameter : model.parameters().all()) {
    if (!std::ranges::all_of(parameter.value.values(), [](float x) { return std::isfinite(x); })) {
      return fmt::format("weight {} is not finite", parameter.name);
    }
  }
  return "the activations overflowed";
}

/// A narrow model's shard fits in a core's cache. A wide one's cannot, so it takes more rows per weight read.
/// So does a mixture, whose experts each see only a share of them.
Index cpu_shard_tokens(const Workload& work) {
  const Index width = std::visit([](const auto& config) { return config.width; }, work.model);
  const auto* transformer = std::get_if<TransformerConfig>(&work.model);
  return (width <= 256 ? 256 : 512) *
         (transformer != nullptr ? std::min<Index>(transformer->sparsity(), 4) : 1);
}

/// As many as fit in half of what the weights leave, since the pool keeps idle blocks and kernels take scratch.
/// Without gradients to sum, a shard gains nothing past the size that fills the GPU.
Index gpu_shard_tokens(const Workload& work) {
  // A weight, its gradient, two packed copies, and up to four numbers of the optimizer's.
  constexpr double bytes_per_weight = 8 * sizeof(float);
  constexpr double filling_tokens = 32768;
  const double room = gpu_memory().total_bytes() - bytes_per_weight * parameter_count(work.model);
  const double tokens =
      std::max(room, 0.0) / 2 / bytes_per_token(work.model, stored_as(work.precision), work.passes);
  return static_cast<Index>(work.passes == Passes::forward ? std::min(tokens, filling_tokens) : tokens);
}

Sharding sharding_of(const Model& model, const Batch& batch, const StepOptions& options) {
  check(batch);
  if (batch.whole && batch.inputs.size(0) == 0) return {0, 1};
  return Sharding::of({model.sizes(), model.device(), options.precision, Passes::forward_and_backward,
                       batch.inputs.size(0), batch.targets.shape().product(1, batch.targets.shape().rank()),
                       options.accumulate});
}

Batch::Whole whole_of(const Batch& batch) {
  if (batch.whole) return *batch.whole;
  return {0, batch.targets.size(), batch.weights ? total(batch.weights) : 1.0 * batch.targets.size()};
}

/// out = the largest entries of x, over the axes where out has size 1.
void keep_largest(const Tensor& out, const Tensor& x) {
  kernels::on(x).reduce({kernels::ReduceOp::max, kernels::as_matrices(out), kernels::as_matrices(x)});
}

void queue_gradients(const Tensor& losses, const Model& model, const Batch& batch, const StepOptions& options) {
  const Sharding sharding = sharding_of(model, batch, options);
  require(sharding.count() == losses.size(), "train_steps: one batch has {} shards, and another {}",
          losses.size(), sharding.count());
  const Batch::Whole whole = whole_of(batch);
  const double divisor = whole.weight;
  const PackedWeights packed = model.parameters().pack(options.precision, Passes::forward_and_backward);
  const Tensor& peaks = model.logit_peaks();
  const Tensor shard_peaks = options.watch_logits && peaks
                                 ? peaks.empty_like({losses.size(), peaks.size(0), peaks.size(1)}, DType::f32)
                                 : Tensor();
  differentiate_into(losses, model.parameters().leaves(), [&](Index shard) {
    std::vector<AttentionStatistics> blocks;
    std::vector<RouterStatistics> routers;
    Var loss = model.loss(sharding.part(batch.inputs, shard), sharding.part(batch.targets, shard),
                          {.precision = stored_as(options.precision),
                           .dropout = options.dropout,
                           .first_sequence = whole.first_sequence + sharding.first(shard),
                           .statistics = shard_peaks ? &blocks : nullptr,
                           .routers = &routers},
                          {.weights = sharding.part(batch.weights, shard), .divisor = divisor});
    for (Index i = 0; i < std::ssize(blocks); ++i) {
      keep_largest(shard_peaks[shard][i].reshape({peaks.size(1), 1}), blocks[i].peak);
    }
    // A router's penalty joins the gradient but not the value, so that every model reports the same loss.
    for (const RouterStatistics& router : routers) {
      loss = loss + 1.0F / whole.targets * (router.penalty - Var(router.penalty.value()));
    }
    return loss;
  });
  if (shard_peaks && losses.size() == 0) return fill(peaks, -INFINITY);
  if (shard_peaks) keep_largest(peaks, shard_peaks);
}

/// The step of one of several ranks. `loss` gets that of the whole batch.
void queue_shared_step(const Tensor& loss, const Model& model, optim::Optimizer& optimizer, const Step& step,
                       const Ranks& ranks) {
  kernels::as_one_graph(model.device(), [&] {
    const Index shards = sharding_of(model, step.batch, step.options).count();
    const Tensor losses = Tensor::empty({shards}, DType::f32, model.device());
    queue_gradients(losses, model, step.batch, step.options);
    loss.copy_from(shards > 0 ? sum_to({1}, losses) : Tensor::zeros({1}, DType::f32, model.device()));
  });
  ranks.reduce(loss, Ranks::Reduction::sum);
  if (step.options.watch_logits && model.logit_peaks())
    ranks.reduce(model.logit_peaks(), Ranks::Reduction::max);
  step.before_update();
  optimizer.queue_step(step.schedule_factor, loss);
}

}  // namespace

double Workload::activation_bytes() const {
  const Sharding sharding = Sharding::of(*this);
  return bytes_per_token(model, stored_as(precision), passes) * positions * sharding.per_shard *
         concurrent_shards(device, sharding.count());
}

Sharding Sharding::of(const Workload& work) {
  const Index sequences = work.sequences;
  require(sequences >= 1 && work.positions >= 1, "a batch needs a token, got {} sequences of {}", sequences,
          work.positions);
  require(work.least_shards >= 1, "accumulate must be at least 1, got {}", work.least_shards);
  const Index tokens = work.device == Device::cpu ? cpu_shard_tokens(work) : gpu_shard_tokens(work);
  return {sequences, std::max<Index>(std::min(tokens / work.positions, sequences / work.least_shards), 1)};
}

Tensor Sharding::part(const Tensor& tensor, Index shard) const {
  if (!tensor) return {};
  return tensor.slice(first(shard), std::min(per_shard, sequences - first(shard)));
}

double compute_gradients(const Model& model, const Batch& batch, const StepOptions& options) {
  const Tensor losses = Tensor::empty({sharding_of(model, batch, options).count()}, DType::f32, model.device());
  queue_gradients(losses, model, batch, options);
  return total(losses);
}

double train_step(const Model& model, optim::Optimizer& optimizer, const Batch& batch,
                  const StepOptions& options, float schedule_factor) {
  return train_steps(model, optimizer, 1, [&](Index) { return Step{batch, options, schedule_factor}; }).front();
}

std::vector<double> train_steps(const Model& model, optim::Optimizer& optimizer, Index count,
                                FunctionRef<Step(Index)> step_of, const Ranks& ranks) {
  const Index taken_before = optimizer.steps_taken();
  Tensor shard_losses;
  for (Index i = 0; i < count; ++i) {
    Step step;
    ranks.agree([&] { step = step_of(i); });
    step.options.watch_logits |= optimizer.reads_logits();
    if (i == 0) {
      const Index shards = ranks.count() > 1 ? 1 : sharding_of(model, step.batch, step.options).count();
      shard_losses = Tensor::empty({count, shards}, DType::f32, model.device());
    }
    if (ranks.count() > 1) {
      queue_shared_step(shard_losses[i], model, optimizer, step, ranks);
      continue;
    }
    kernels::as_one_graph(model.device(), [&] {
      queue_gradients(shard_losses[i], model, step.batch, step.options);
      step.before_update();
      optimizer.queue_step(step.schedule_factor, shard_losses[i]);
    });
  }

  shard_losses = shard_losses.to(Device::cpu);
  std::vector<double> losses(count);
  for (Index i = 0; i < count; ++i) losses[i] = total(shard_losses[i]);
  ranks.agree([&] {
    try {
      optimizer.finish_steps();
    } catch (const Diverged& failure) {
      if (std::isfinite(losses.at(optimizer.steps_taken() - taken_before))) throw;
      throw Diverged(fmt::format("{}: {}", failure.what(), cause_of_divergence(model)));
    }
  });
  return losses;
}

}  // namespace gyre::lab
