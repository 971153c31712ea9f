#include "lab/run/evaluation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "autograd/arithmetic.hpp"
#include "autograd/tape.hpp"
#include "optim/logit_bound.hpp"

namespace gyre::lab {
namespace {

/// Sums and extremes, over a shard or over all of them.
struct Totals {
  double loss = 0, entropy = 0, squared_logits = 0;
  float attention_peak = -INFINITY, output_peak = 0;
  /// Block by block, the tokens that each expert took.
  std::vector<Index> loads;
  Index correct = 0;

  Totals operator+(const Totals& other) const {
    std::vector<Index> both = other.loads;
    std::transform(loads.begin(), loads.end(), both.begin(), both.begin(), std::plus());
    return {loss + other.loss,
            entropy + other.entropy,
            squared_logits + other.squared_logits,
            std::max(attention_peak, other.attention_peak),
            std::max(output_peak, other.output_peak),
            both,
            correct + other.correct};
  }
};

/// Measures the windows at `starts` shard by shard, and adds the results in the shards' order.
template <class Result, class Measure>
Result sum_over_shards(const Model& model, std::span<const Index> starts, Index context, DType precision,
                       const Measure& measure) {
  const Sharding sharding =
      Sharding::of({model.sizes(), model.device(), precision, Passes::forward, std::ssize(starts), context});
  const PackedWeights packed = model.parameters().pack(precision, Passes::forward);
  std::vector<Result> results(sharding.count());
  for_each_shard(model.device(), sharding.count(), [&](Index shard) {
    const Index first = sharding.first(shard);
    results[shard] =
        measure(first, starts.subspan(first, std::min(sharding.per_shard, sharding.sequences - first)));
  });
  return std::accumulate(results.begin(), results.end(), Result{});
}

Totals totals_on_host(const Tensor& logits, const std::vector<AttentionStatistics>& blocks) {
  Totals totals;
  for (const float logit : logits.span()) {
    totals.squared_logits += double{logit} * logit;
    totals.output_peak = std::max(totals.output_peak, std::abs(logit));
  }
  for (const AttentionStatistics& block : blocks) {
    totals.attention_peak = std::max(totals.attention_peak, std::ranges::max(block.peak.span()));
    for (const float entropy : block.entropy.span()) totals.entropy += entropy;
  }
  return totals;
}

/// The same through kernels, so that a GPU sends back a few numbers instead of every logit.
Totals totals_on_device(const Tensor& logits, const std::vector<AttentionStatistics>& blocks) {
  using kernels::ReduceOp;
  const auto reduced = [](ReduceOp op, const Tensor& tensor) {
    const Tensor result = tensor.empty_like({}, DType::f32);
    kernels::on(tensor).reduce({op, kernels::as_flat(result), kernels::as_flat(tensor)});
    return result.item();
  };
  const Tensor negated = compute({.op = kernels::MapOp::scale, .a = logits, .alpha = -1});
  Totals totals{.squared_logits = std::pow(reduced(ReduceOp::norm, logits), 2),
                .output_peak = std::max(reduced(ReduceOp::max, logits), reduced(ReduceOp::max, negated))};
  for (const AttentionStatistics& block : blocks) {
    totals.attention_peak = std::max(totals.attention_peak, reduced(ReduceOp::max, block.peak));
    totals.entropy += reduced(ReduceOp::sum, block.entropy);
  }
  return totals;
}

Totals measure_windows(const Transformer& model, const Tensor& inputs, const Tensor& targets, DType precision) {
  std::vector<AttentionStatistics> blocks;
  std::vector<RouterStatistics> routers;
  const Index rows = targets.size(),
              at_once = logit_rows_at_once(model.device(), rows, model.config().vocabulary);
  const Tensor features =
      model.features(inputs, {.precision = precision, .statistics = &blocks, .routers = &routers})
          .value()
          .reshape({rows, model.config().width});
  Totals totals;
  for (Index first = 0; first < rows; first += at_once) {
    const Index count = std::min(at_once, rows - first);
    const Var logits = linear(Var(features.slice(first, count)), model.head(), {.dtype = DType::f32});
    totals = totals + (model.device() == Device::cpu ? totals_on_host : totals_on_device)(
                          logits.value(), std::exchange(blocks, {}));
    totals.loss +=
        cross_entropy(logits, targets.reshape({rows}).slice(first, count), {.divisor = 1}).value().item();
  }
  for (const RouterStatistics& router : routers) {
    totals.loads.insert(totals.loads.end(), router.loads.begin(), router.loads.end());
  }
  return totals;
}

Index first_choice(const Tensor& logits) {
  return std::ranges::max_element(logits.span()) - logits.span().begin();
}

optim::NormedProjection projection_of(const Norm& norm, const Linear& layer) {
  const Tensor& weight = layer.weight.value();
  return {norm.gain.value(), norm.shift.value(), weight,
          layer.bias ? layer.bias.value() : Tensor::zeros({weight.size(0)})};
}

std::vector<double> bounds_of(const Norm& norm, const PlainAttention& layer, Index heads) {
  if (!layer.q_gain) return optim::attention_logit_bounds(projection_of(norm, layer.qkv), heads);
  std::vector<double> bounds(heads, optim::qk_norm_logit_bound(layer.q_gain.value(), layer.k_gain.value()));
  return bounds;
}

std::vector<double> bounds_of(const Norm& norm, const LatentAttention& layer, Index heads) {
  return optim::latent_logit_bounds(
      {norm.gain.value(), norm.shift.value(), layer.q_down.value(), layer.q_up.value(), layer.q_rotary.value(),
       layer.kv_down.value(), layer.k_up.value(), layer.k_rotary.value()},
      heads);
}

}  // namespace

Score score(const Transformer& model, const Tokens& tokens, Index context, DType precision) {
  std::vector<Index> starts(tokens.whole_windows(context));
  for (Index i = 0; i < std::ssize(starts); ++i) starts[i] = i * context;
  const auto totals = sum_over_shards<Totals>(model, starts, context, precision, [&](Index, auto part) {
    return measure_windows(model, tokens.windows(part, context), tokens.windows(part, context, 1), precision);
  });
  const TransformerConfig& config = model.config();
  const Index count = std::ssize(starts) * context;
  std::vector<double> loads(std::from_range, totals.loads);
  for (double& load : loads) load = load * config.experts / (count * config.active_experts);
  return {.tokens = count,
          .nll = totals.loss / count,
          .attention_entropy = totals.entropy / count / (config.layers * config.heads),
          .attention_logit_max = totals.attention_peak,
          .output_logit_max = totals.output_peak,
          .output_logit_rms = std::sqrt(totals.squared_logits / count / config.vocabulary),
          .expert_loads = loads};
}

Score score(const Classifier& model, const Images& images, const ImageFormat& format, DType precision) {
  const Index count = images.size();
  std::vector<Index> all(count);
  std::iota(all.begin(), all.end(), 0);
  const auto totals = sum_over_shards<Totals>(model, all, 1, precision, [&](Index, auto part) {
    const Batch batch = format.batch(images, part);
    const Tensor logits = model.logits(batch.inputs, {.precision = precision}).value().to(Device::cpu);
    Totals shard = totals_on_host(logits, {});
    shard.loss = cross_entropy(Var(logits), batch.targets, {.divisor = 1}).value().item();
    for (Index i = 0; i < std::ssize(part); ++i)
      shard.correct += first_choice(logits[i]) == images.labels[part[i]];
    return shard;
  });
  return {.tokens = count,
          .nll = totals.loss / count,
          .accuracy = 1.0 * totals.correct / count,
          .output_logit_max = totals.output_peak,
          .output_logit_rms = std::sqrt(totals.squared_logits / count / format.classes)};
}

double probe_accuracy(const Transformer& model, const Split& split, DType precision) {
  const Index context = model.config().context;
  std::vector<Index> starts = split.answers;
  for (Index& start : starts) start = std::max<Index>(start - context, 0);
  const auto correct = sum_over_shards<Index>(model, starts, context, precision, [&](Index first, auto part) {
    const Tensor logits =
        model.logits(split.tokens.windows(part, context), {.precision = precision}).value().to(Device::cpu);
    const Tensor targets = split.tokens.windows(part, context, 1);
    Index hits = 0;
    for (Index i = 0; i < std::ssize(part); ++i) {
      const Index position = split.answers[first + i] - 1 - part[i];
      hits += first_choice(logits[i][position]) == targets[i].span<std::int32_t>()[position];
    }
    return hits;
  });
  return static_cast<double>(correct) / starts.size();
}

std::vector<std::vector<double>> attention_logit_bounds(const Transformer& model) {
  std::vector<std::vector<double>> bounds;
  for (const Transformer::Block& block : model.blocks()) {
    bounds.push_back(
        std::visit([&](const auto& layer) { return bounds_of(block.norm1, layer, model.config().heads); },
                   block.attention));
  }
  return bounds;
}

double output_logit_bound(const Transformer& model) {
  return optim::output_logit_bound(projection_of(model.last_norm(), model.head()));
}

}  // namespace gyre::lab
