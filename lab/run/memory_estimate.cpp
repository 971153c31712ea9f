#include "lab/run/memory_estimate.hpp"

#include <algorithm>

#include "autograd/tape.hpp"
#include "core/error.hpp"
#include "lab/support/machine.hpp"

namespace gyre::lab {
namespace {

constexpr double f32 = sizeof(float);

/// The numbers that the optimizer keeps for each weight of that role, counted on a small matrix.
double state_per_weight(const optim::Settings& settings, Role role) {
  const Shape shape{64, 64};
  const Parameter sample{"sample", role, Tensor::zeros(shape), Tensor::zeros(shape), MatrixView::plain(shape)};
  double numbers = 0;
  for (const auto& entry : optim::Optimizer({sample}, optim::routes(settings)).state())
    numbers += entry.second.size();
  return numbers / shape.elements();
}

/// All but the activations.
double bytes_for_weights(const RunSettings& settings, const Workload& work) {
  const TransformerConfig& model = settings.model;
  const double table = settings.has_images() ? 0 : 1.0 * model.vocabulary * model.width;
  const double tables = model.tie_head ? table : 2 * table, hidden = parameter_count(work.model) - tables;
  // A weight has its value, its gradient and the optimizer's state. One that is multiplied has a packed copy
  // for each pass. In bf16 their memory serves again for the copy that a hidden one's step is measured from.
  const double copies = settings.precision == DType::f32 ? 3 : 2;
  const double kept = f32 * hidden * (copies + state_per_weight(settings.optimizer, Role::hidden)) +
                      f32 * tables * (2 + state_per_weight(settings.optimizer, Role::embedding)) +
                      2.0 * size_of(stored_as(settings.precision)) * (hidden + table);
  // A step's direction, and for a tied head each shard's gradient of it.
  const double shards = concurrent_shards(work.device, Sharding::of(work).count());
  return kept + f32 * table * (model.tie_head ? shards : 1);
}

/// What the process holds already, and what its threads keep besides a training shard.
double bytes_for_host(const RunSettings& settings, const Workload& work) {
  // Newton-Schulz and the SVDs take about this many copies of a matrix, by the peaks of runs.
  constexpr double copies = 8;
  const double width = settings.model.width;
  const double longest_side = settings.has_images() ? std::max<double>(width, settings.classifier.features)
                                                    : TransformerConfig::mlp_expansion * width;
  const double at_once = std::min<Index>(thread_count(), 2 * settings.model.layers);
  // An evaluation's shards use the memory of training's again, unless they are larger.
  Workload evaluation = work;
  evaluation.passes = Passes::forward;
  evaluation.least_shards = 1;
  if (settings.data.validation_tokens > 0)
    evaluation.sequences = std::max<Index>(settings.data.validation_tokens / work.positions, 1);
  const bool are_larger = Sharding::of(evaluation).per_shard > Sharding::of(work).per_shard;
  return resident_memory() + at_once * copies * f32 * width * longest_side +
         (are_larger ? evaluation.activation_bytes() : 0);
}

}  // namespace

double require_room(const RunSettings& settings, const Ranks& ranks) {
  const Workload work{settings.sizes(),
                      settings.device,
                      settings.precision,
                      Passes::forward_and_backward,
                      ceil_div(settings.batch, ranks.count()),
                      settings.positions(),
                      settings.accumulate};
  const double batch = f32 * work.sequences * (3.0 * work.positions + settings.classifier.features);
  const double bytes = bytes_for_weights(settings, work) + work.activation_bytes() + batch +
                       (settings.device == Device::cpu ? bytes_for_host(settings, work) : 0);
  const std::string what =
      fmt::format("training {:.3g} parameters on batches of {} {}", parameter_count(work.model), settings.batch,
                  settings.has_images() ? "images" : fmt::format("x {} tokens", work.positions));
  require_memory(bytes, what, settings.device, ranks.count_on_node());
  return bytes;
}

}  // namespace gyre::lab
