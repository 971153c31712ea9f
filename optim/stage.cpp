#include "optim/stage.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.hpp"
#include "optim/arithmetic.hpp"

namespace gyre::optim {

void Slot::add(const std::string& key, const Shape& shape) {
  const Tensor buffer = lender ? lender(name, key, shape) : weight.empty_like(shape, DType::f32);
  require(
      buffer && buffer.shape() == shape && buffer.dtype() == DType::f32 && buffer.device() == weight.device(),
      "optimizer: {} of {} must be f32 {} on {}", key, name, shape, name_of(weight.device()));
  require(state.emplace(key, buffer).second, "optimizer: two stages of a recipe both create {}", key);
  if (!lender) fill(buffer, 0);
}

const Tensor& Slot::operator[](std::string_view key) const {
  const auto found = state.find(key);
  require(found != state.end(), "optimizer: a stage reads {}, which no stage of its recipe creates", key);
  return found->second;
}

Tensor Update::rewrite_direction() {
  return direction.is_shared() ? std::exchange(direction, direction.empty_like()) : direction;
}

MatrixView Recipe::view_of(const Parameter& parameter) const {
  if (per_head) return parameter.per_head();
  return per_projection ? parameter.per_projection() : parameter.view;
}

bool Recipe::is_bounded() const {
  return std::ranges::any_of(stages, [](const Stage& stage) { return stage.project != nullptr; });
}

void Recipe::insert_before(std::string_view stage_name, Stage stage) {
  const auto place = std::ranges::find(stages, stage_name, &Stage::name);
  require(place != stages.end(), "optimizer: the recipe {} has no stage {}; it has {}", name, stage_name,
          fmt::join(stages | std::views::transform(&Stage::name) | std::ranges::to<std::vector>(), ", "));
  stages.insert(place, std::move(stage));
}

}  // namespace gyre::optim
