#include "optim/python/batch.hpp"

#include <algorithm>

#include "core/device.hpp"
#include "core/error.hpp"

namespace gyre::optim::python {
namespace {

Stage transposed_shape_scale(ShapeScale rule) {
  const auto apply = [=](const Slot& slot, Update& update) {
    update.scale *= shape_factor(rule, slot.weight.size(2), slot.weight.size(1));
  };
  const auto describe = [=](const Slot& slot, Update& update, kernels::FusedStep&) { apply(slot, update); };
  return {.name = "shape_scale", .apply = apply, .describe = describe};
}

void replace(Recipe& recipe, const Stage& replacement) {
  for (Stage& stage : recipe.stages) {
    if (stage.name == replacement.name) stage = replacement;
  }
}

Optimizer optimizer_of(const Batch& batch) {
  const Settings& settings = batch.settings;
  Routes recipes = routes(settings);
  Recipe& hidden = recipes.at(Role::hidden);
  if (batch.quintic) replace(hidden, stages::orthogonalize(std::vector(settings.ns_steps, *batch.quintic)));
  if (batch.is_transposed) replace(hidden, transposed_shape_scale(settings.shape_scale));
  // The caller has given each group the decay that it is meant to have.
  for (const Role role : {Role::gain, Role::bias})
    replace(recipes.at(role), stages::decay({settings.weight_decay}));
  return {batch.parameters, std::move(recipes), batch.options};
}

void require_finite_gradients(std::span<const Batch> batches, Device device) {
  std::vector<kernels::View> gradients;
  std::vector<std::string_view> names;
  for (const Batch& batch : batches) {
    for (const Parameter& parameter : batch.parameters) {
      gradients.push_back(kernels::as_flat(parameter.gradient));
      names.emplace_back(parameter.name);
    }
  }
  kernels::Verdict found{};
  const Block verdict(sizeof found, device);
  copy_bytes(verdict.data(), device, &found, Device::cpu, sizeof found);
  kernels::check_step(device, {verdict.data<kernels::Verdict>(), gradients});
  copy_bytes(&found, Device::cpu, verdict.data(), device, sizeof found);
  if (found.halted != 0)
    throw Diverged(fmt::format("the gradient of {} is not finite, so no step was taken", names[found.culprit]));
}

}  // namespace

void step(std::span<const Batch> batches) {
  if (batches.empty()) return;
  const Device device = batches.front().parameters.at(0).value.device();
  std::vector<Optimizer> optimizers;
  optimizers.reserve(batches.size());
  for (const Batch& batch : batches) optimizers.push_back(optimizer_of(batch));
  require_finite_gradients(batches, device);
  kernels::as_one_graph(device, [&] {
    for (Optimizer& optimizer : optimizers) optimizer.queue_unchecked_step(1);
  });
}

double project(std::span<const Batch> batches) {
  double largest = 0;
  for (const Batch& batch : batches) largest = std::max(largest, optimizer_of(batch).project());
  return largest;
}

}  // namespace gyre::optim::python
