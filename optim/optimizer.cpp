#include "optim/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/device.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "optim/arithmetic.hpp"
#include "optim/fusion.hpp"

namespace gyre::optim {
namespace {

/// In FLOPs, roughly. A pass over memory takes about as long as 16 of them per element.
double cost_of(const Recipe& recipe, const MatrixView& view) {
  double per_element = 0;
  for (const Stage& stage : recipe.stages)
    per_element += stage.limits ? 0 : 16 + 2.0 * stage.products * std::min(view.rows, view.cols);
  return per_element * view.shape().elements();
}

Device device_of(const std::vector<Parameter>& parameters) {
  return !parameters.empty() && parameters[0].value ? parameters[0].value.device() : Device::cpu;
}

void require_steppable(const Parameter& parameter, Device device) {
  const Tensor &value = parameter.value, &gradient = parameter.gradient;
  require(value && value.dtype() == DType::f32 && value.size() > 0, "optimizer: {} holds no f32 weights",
          parameter.name);
  require(gradient && gradient.dtype() == DType::f32 && gradient.shape() == value.shape(),
          "optimizer: {} needs an f32 gradient of shape {}", parameter.name, value.shape());
  require(value.device() == device && gradient.device() == device,
          "optimizer: {} and its gradient must be on {}, as the first parameter is", parameter.name,
          name_of(device));
  require(parameter.view.shape().elements() == value.size(),
          "optimizer: the view {} does not cover {} of shape {}", parameter.view.shape(), parameter.name,
          value.shape());
}

/// No two may share a name or any memory. Sorted by either, two that do include a pair of neighbours.
void require_distinct(const std::vector<Parameter>& parameters) {
  std::vector<const Parameter*> order;
  order.reserve(parameters.size());
  for (const Parameter& parameter : parameters) order.push_back(&parameter);
  const auto refuse_neighbours = [&](const auto& clash) {
    const auto found = std::ranges::adjacent_find(order, clash);
    if (found == order.end()) return;
    const auto [first, second] = std::minmax(found[0], found[1]);
    refuse("optimizer: {} is listed twice, the first time as {}", second->name, first->name);
  };
  std::ranges::sort(order, {}, &Parameter::name);
  refuse_neighbours([](const Parameter* a, const Parameter* b) { return a->name == b->name; });
  std::ranges::sort(order, {}, [](const Parameter* parameter) { return parameter->value.address(); });
  refuse_neighbours([](const Parameter* a, const Parameter* b) {
    return std::less()(b->value.address(), a->value.address() + a->value.byte_count());
  });
}

/// The largest ‖after − before‖_F/‖before‖_F among the matrices.
double largest_change(const Tensor& before, const Tensor& after) {
  const Tensor change = before.empty_like();
  combine(change, 1, after, -1, before);
  double largest = 0;
  for (Index i = 0; i < before.size(0); ++i) {
    if (const double distance = norm(change[i]); distance > 0)
      largest = std::max(largest, distance / norm(before[i]));
  }
  return largest;
}

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter>& parameters, Routes routes, OptimizerOptions options)
    : routes_(std::move(routes)),
      options_(std::move(options)),
      device_(device_of(parameters)),
      verdict_(Tensor::zeros({sizeof(kernels::Verdict) / sizeof(std::int32_t)}, DType::i32, device_)) {
  require(options_.clip >= 0, "clip must be at least 0, got {}", options_.clip);
  for (const Parameter& parameter : parameters) require_steppable(parameter, device_);
  require_distinct(parameters);
  for (const Parameter& parameter : parameters) {
    require(routes_.contains(parameter.role), "optimizer: {} has the role {}, which has no route",
            parameter.name, name_of(parameter.role));
    const Recipe& recipe = recipe_of(parameter.role);
    const MatrixView view = recipe.view_of(parameter);
    const Index first_axis = parameter.logit_rows.empty() ? 1 : parameter.value.size(0);
    Slot slot{parameter.value.reshape(view.shape()),
              parameter.name,
              first_axis,
              parameter.logit_rows,
              parameter.per_head(),
              parameter.logit_factor};
    slot.lender = options_.lender;
    for (const Stage& stage : recipe.stages) {
      if (stage.start) stage.start(slot);
    }
    members_.push_back({parameter, std::move(slot)});
    costs_.push_back(cost_of(recipe, view));
  }
  if (options_.peers != nullptr) choose_owners();
  for (const Member& member : members_) {
    for (const Stage& stage : recipe_of(member.parameter.role).stages) {
      if (!stage.limits) continue;
      // Every peer asks, so that all refuse a bound that cannot be kept.
      for (const Limit& limit : stage.limits(member.slot)) {
        if (owns(member)) caps_.push_back({kernels::as_matrices(limit.matrices), limit.cap});
      }
    }
  }
  is_inside_bounds_ = options_.lender || !is_bounded();
  steps_taken_ = options_.steps_taken;
}

void Optimizer::choose_owners() {
  for (const auto& [peer, share] : std::views::enumerate(deal_jobs(costs_, options_.peers->count()))) {
    for (const Index member : share) members_[member].owner = static_cast<int>(peer);
  }
}

std::vector<Owned> Optimizer::owned(Tensor Parameter::* part) const {
  std::vector<Owned> tensors;
  tensors.reserve(members_.size());
  for (const Member& member : members_) tensors.push_back({member.parameter.*part, member.owner});
  return tensors;
}

Tensor Optimizer::sum_gradients() const {
  options_.peers->sum_at_owners(owned(&Parameter::gradient));
  Tensor norms = Tensor::zeros({std::ssize(members_)}, DType::f32, device_);
  kernels::side_by_side(device_, std::ssize(members_), [&](Index i) {
    const Tensor& gradient = members_[i].parameter.gradient;
    if (owns(members_[i])) norm(norms[i], gradient.reshape({gradient.size()}));
  });
  options_.peers->reduce(norms, Peers::Reduction::sum);
  return norms;
}

bool Optimizer::is_bounded() const {
  return std::ranges::any_of(
      members_, [&](const Member& member) { return recipe_of(member.parameter.role).is_bounded(); });
}

bool Optimizer::reads_logits() const {
  return std::ranges::any_of(routes_, [](const auto& route) {
    return std::ranges::any_of(route.second.stages, &Stage::reads_logits);
  });
}

double Optimizer::project() {
  for (const Member& member : members_) {
    require(std::isfinite(norm(member.slot.weight)), "optimizer: {} is not finite", member.parameter.name);
  }
  std::vector<double> changes(members_.size());
  kernels::side_by_side(device_, std::ssize(members_), [&](Index i) {
    const Recipe& recipe = recipe_of(members_[i].parameter.role);
    if (!recipe.is_bounded()) return;
    Slot& slot = members_[i].slot;
    const Tensor before = slot.weight.clone();
    for (const Stage& stage : recipe.stages) {
      if (stage.project) stage.project(slot);
    }
    changes[i] = largest_change(before, slot.weight);
  });
  is_inside_bounds_ = true;
  return changes.empty() ? 0 : std::ranges::max(changes);
}

Tensor Optimizer::clipped(const Tensor& gradient) const {
  if (options_.clip == 0 || (device_ == Device::cpu && verdict()->clip_factor == 1)) return gradient;
  Tensor result = gradient.empty_like();
  kernels::on(result).map({kernels::MapOp::multiply, kernels::as_flat(result), kernels::as_flat(gradient),
                           kernels::View::dense(&verdict()->clip_factor, DType::f32, 1, 1, 1)});
  return result;
}

Update Optimizer::update_of(const Member& member, float schedule_factor) const {
  return {.gradient = member.parameter.gradient.reshape(member.slot.weight.shape()),
          .rate = recipe_of(member.parameter.role).rate * schedule_factor,
          .schedule_factor = schedule_factor,
          .step = steps_taken_ + 1,
          .precision = options_.precision};
}

void Optimizer::step_member(Member& member, float schedule_factor) const {
  if (const auto step = fused_step(member, schedule_factor))
    return kernels::on(device_).fused_steps({&*step, 1});
  Update update = update_of(member, schedule_factor);
  update.direction = update.gradient = clipped(update.gradient);
  for (const Stage& stage : recipe_of(member.parameter.role).stages) {
    if (!stage.limits) stage.apply(member.slot, update);
  }
}

std::optional<kernels::FusedStep> Optimizer::fused_step(const Member& member, float schedule_factor) const {
  const auto fuses = kernels::on(device_).fuses;
  if (fuses == nullptr) return std::nullopt;
  auto step = fused_form(recipe_of(member.parameter.role), member.slot, update_of(member, schedule_factor));
  if (!step || !fuses(*step)) return std::nullopt;
  if (options_.clip > 0) step->gradient_factor = &verdict()->clip_factor;
  return step;
}

void Optimizer::step_members(float schedule_factor) {
  // A GPU takes its fused steps as one list. On a CPU each is a job among the others.
  std::vector<kernels::FusedStep> listed;
  std::vector<Member*> jobs;
  std::vector<double> costs;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (!owns(members_[i])) continue;
    if (const auto step = device_ != Device::cpu ? fused_step(members_[i], schedule_factor) : std::nullopt) {
      listed.push_back(*step);
    } else {
      jobs.push_back(&members_[i]);
      costs.push_back(costs_[i]);
    }
  }
  if (!listed.empty()) kernels::on(device_).fused_steps(listed);
  kernels::side_by_side(device_, costs, [&](Index i) { step_member(*jobs[i], schedule_factor); });
  if (!caps_.empty()) kernels::on(device_).cap(caps_);
}

void Optimizer::step(float schedule_factor) {
  if (options_.peers != nullptr) {
    queue_step(schedule_factor);
  } else {
    kernels::as_one_graph(device_, [&] { queue_step(schedule_factor); });
  }
  finish_steps();
}

void Optimizer::require_ready(float schedule_factor) const {
  require(is_inside_bounds_, "optimizer: a bounded recipe needs project or restore before its first step");
  require(std::isfinite(schedule_factor) && schedule_factor >= 0,
          "optimizer: the schedule's factor must be finite and at least 0, got {}", schedule_factor);
}

void Optimizer::queue_unchecked_step(float schedule_factor) {
  require_ready(schedule_factor);
  require(options_.clip == 0 && options_.peers == nullptr, "optimizer: clipping and peers need a checked step");
  step_members(schedule_factor);
  ++steps_taken_;
}

void Optimizer::queue_step(float schedule_factor, const Tensor& losses) {
  require_ready(schedule_factor);
  require(!losses || (losses.dtype() == DType::f32 && losses.device() == device_),
          "optimizer: the losses must be f32, on {}", name_of(device_));
  std::vector<kernels::View> gradients(members_.size());
  // The check takes only each gradient's norm, so that can stand in for one which another peer holds.
  const Tensor norms = options_.peers != nullptr ? sum_gradients() : Tensor();
  for (Index i = 0; i < std::ssize(members_); ++i)
    gradients[i] = kernels::as_flat(norms ? norms[i] : members_[i].parameter.gradient);
  kernels::check_step(device_,
                      {verdict(), gradients, kernels::as_flat(losses), options_.clip, steps_taken_ + 1});
  kernels::unless(device_, &verdict()->halted, [&] { step_members(schedule_factor); });
  if (options_.peers != nullptr) options_.peers->copy_from_owners(owned(&Parameter::value));
  is_state_gathered_ = options_.peers == nullptr;
  ++steps_taken_;
}

void Optimizer::finish_steps() {
  kernels::Verdict found{};
  copy_bytes(&found, Device::cpu, verdict(), device_, sizeof found);
  gradient_norm_ = found.gradient_norm;
  if (found.halted == 0) return;
  const kernels::Verdict cleared{.gradient_norm = gradient_norm_};
  copy_bytes(verdict(), device_, &cleared, Device::cpu, sizeof cleared);
  steps_taken_ = found.halted_step - 1;
  const std::string culprit = found.culprit == kernels::Verdict::the_loss
                                  ? "the loss"
                                  : "the gradient of " + members_[found.culprit].parameter.name;
  throw Diverged(fmt::format("step {}: {} is not finite", found.halted_step, culprit));
}

void Optimizer::gather_state() {
  if (std::exchange(is_state_gathered_, true)) return;
  std::vector<Owned> buffers;
  for (const Member& member : members_) {
    for (const auto& entry : member.slot.state) buffers.push_back({entry.second, member.owner});
  }
  options_.peers->copy_from_owners(buffers);
}

std::map<std::string, Tensor> Optimizer::state() const {
  std::map<std::string, Tensor> buffers;
  for (const Member& member : members_) {
    for (const auto& [key, buffer] : member.slot.state) buffers[member.parameter.name + "." + key] = buffer;
  }
  return buffers;
}

void Optimizer::restore(const std::map<std::string, Tensor>& state, Index steps_taken) {
  require(steps_taken >= 0, "optimizer: the steps taken must be at least 0, got {}", steps_taken);
  const std::map<std::string, Tensor> buffers = this->state();
  for (const auto& [key, buffer] : buffers) {
    require(state.contains(key), "optimizer: the saved state lacks {}", key);
    const Tensor& saved = state.at(key);
    require(saved.shape() == buffer.shape() && saved.dtype() == buffer.dtype(),
            "optimizer: {} should be f32 {}, but was saved as {} {}", key, buffer.shape(),
            name_of(saved.dtype()), saved.shape());
  }
  for (const auto& entry : state) {
    require(buffers.contains(entry.first), "optimizer: the saved state has {}, which no stage uses",
            entry.first);
  }
  for (const auto& [key, buffer] : buffers) buffer.copy_from(state.at(key));
  steps_taken_ = steps_taken;
  is_inside_bounds_ = true;
}

}  // namespace gyre::optim
