#include "optim/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "optim/arithmetic.hpp"

namespace gyre::optim {
namespace {

/// In FLOPs, roughly. A pass over memory takes about as long as 16 of them per element.
double cost_of(const Recipe& recipe, const MatrixView& view) {
  double per_element = 0;
  for (const Stage& stage : recipe.stages)
    per_element += 16 + 2.0 * stage.products * std::min(view.rows, view.cols);
  return per_element * view.shape().elements();
}

void require_steppable(const Parameter& parameter) {
  const Tensor &value = parameter.value, &gradient = parameter.gradient;
  require(value && value.dtype() == DType::f32 && value.size() > 0, "optimizer: {} holds no f32 weights",
          parameter.name);
  require(gradient && gradient.dtype() == DType::f32 && gradient.shape() == value.shape(),
          "optimizer: {} needs an f32 gradient of shape {}", parameter.name, value.shape());
  require(parameter.view.shape().elements() == value.size(),
          "optimizer: the view {} does not cover {} of shape {}", parameter.view.shape(), parameter.name,
          value.shape());
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto before = [](const Tensor& first, const Tensor& second) {
    return std::less_equal()(first.bytes().data() + first.bytes().size(), second.bytes().data());
  };
  return !before(a, b) && !before(b, a);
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
    : routes_(std::move(routes)), options_(options) {
  require(options.clip >= 0, "clip must be at least 0, got {}", options.clip);
  for (const Parameter& parameter : parameters) {
    require_steppable(parameter);
    require(routes_.contains(parameter.role), "optimizer: {} has the role {}, which has no route",
            parameter.name, name_of(parameter.role));
    for (const Member& member : members_) {
      require(member.parameter.name != parameter.name && !overlap(member.parameter.value, parameter.value),
              "optimizer: {} is listed twice, the first time as {}", parameter.name, member.parameter.name);
    }
    const Recipe& recipe = recipe_of(parameter.role);
    const MatrixView view = recipe.per_head ? parameter.per_head() : parameter.view;
    Slot slot{parameter.value.reshape(view.shape())};
    for (const Stage& stage : recipe.stages) {
      if (stage.start) stage.start(slot);
    }
    members_.push_back({parameter, std::move(slot)});
    costs_.push_back(cost_of(recipe, view));
  }
  is_inside_bounds_ = !is_bounded();
}

bool Optimizer::is_bounded() const {
  return std::ranges::any_of(
      members_, [&](const Member& member) { return recipe_of(member.parameter.role).is_bounded(); });
}

double Optimizer::project() {
  for (const Member& member : members_) {
    require(std::isfinite(norm(member.slot.weight)), "optimizer: {} is not finite", member.parameter.name);
  }
  std::vector<double> changes(members_.size());
  parallel_for(std::ssize(members_), [&](Index i) {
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

double Optimizer::checked_gradient_norm() const {
  std::vector<double> norms(members_.size());
  parallel_for(std::ssize(members_), [&](Index i) { norms[i] = norm(members_[i].parameter.gradient); });
  double sum_of_squares = 0;
  for (std::size_t i = 0; i < norms.size(); ++i) {
    if (!std::isfinite(norms[i])) {
      throw Diverged(fmt::format("step {}: the gradient of {} is not finite", steps_taken_ + 1,
                                 members_[i].parameter.name));
    }
    sum_of_squares += norms[i] * norms[i];
  }
  return std::sqrt(sum_of_squares);
}

void Optimizer::step_member(Member& member, float schedule_factor, float clip_factor) const {
  const Recipe& recipe = recipe_of(member.parameter.role);
  Tensor gradient = member.parameter.gradient.reshape(member.slot.weight.shape());
  if (clip_factor < 1) {
    const Tensor unclipped = std::exchange(gradient, gradient.empty_like());
    scale(gradient, clip_factor, unclipped);
  }
  Update update{.gradient = gradient,
                .direction = gradient,
                .rate = recipe.rate * schedule_factor,
                .schedule_factor = schedule_factor,
                .step = steps_taken_ + 1,
                .precision = options_.precision};
  for (const Stage& stage : recipe.stages) stage.apply(member.slot, update);
}

void Optimizer::step(float schedule_factor) {
  require(is_inside_bounds_, "optimizer: a bounded recipe needs project or restore before its first step");
  require(std::isfinite(schedule_factor) && schedule_factor >= 0,
          "optimizer: the schedule's factor must be finite and at least 0, got {}", schedule_factor);
  gradient_norm_ = checked_gradient_norm();
  const bool clips = options_.clip > 0 && gradient_norm_ > options_.clip;
  const float clip_factor = clips ? options_.clip / gradient_norm_ : 1;
  parallel_jobs(costs_, [&](Index i) { step_member(members_[i], schedule_factor, clip_factor); });
  ++steps_taken_;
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
