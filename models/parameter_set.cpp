#include "models/parameter_set.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace gyre {
namespace {

constexpr float initial_deviation = 0.02F;

}  // namespace

Var ParameterSet::add(const std::string& name, Role role, const Tensor& value, std::optional<MatrixView> view,
                      Index heads) {
  require(std::ranges::count(parameters_, name, &Parameter::name) == 0, "parameter {} is added twice", name);
  require(value && value.dtype() == DType::f32, "parameter {} must be an f32 tensor", name);
  const MatrixView matrices = view ? *view : MatrixView::plain(value.shape());
  require(matrices.shape().elements() == value.size(), "parameter {}: a view of {} does not cover {}", name,
          matrices.shape(), value.shape());
  require(heads >= 1 && matrices.rows % heads == 0, "parameter {}: {} rows do not split into {} heads", name,
          matrices.rows, heads);

  Var leaf(value.to(device_));
  parameters_.push_back({name, role, leaf.value(), leaf.gradient(), matrices, heads});
  leaves_.push_back(leaf);
  return leaf;
}

Var ParameterSet::add_embedding(const std::string& name, Index entries, Index width) {
  return add(name + ".weight", Role::embedding, random_.fork(name).normal({entries, width}, initial_deviation));
}

Linear ParameterSet::add_linear(const std::string& name, Role role, Index out, Index in, Index heads) {
  return {add(name + ".weight", role, random_.fork(name).normal({out, in}, initial_deviation), {}, heads),
          add(name + ".bias", Role::bias, Tensor::zeros({out}))};
}

Norm ParameterSet::add_norm(const std::string& name, Index width) {
  return {add(name + ".weight", Role::gain, Tensor::full({width}, 1)),
          add(name + ".bias", Role::bias, Tensor::zeros({width}))};
}

void ParameterSet::add_logit_rows(const Var& leaf, const LogitRows& rows) {
  const auto found = std::ranges::find_if(leaves_, [&](const Var& own) { return &own.node() == &leaf.node(); });
  require(found != leaves_.end(), "logit rows: the leaf is not in this parameter set");
  parameters_[found - leaves_.begin()].logit_rows.push_back(rows);
}

PackedWeights ParameterSet::pack(DType precision, Passes passes) const {
  std::vector<Var> weights;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const Role role = parameters_[i].role;
    const bool is_multiplied = role == Role::hidden || role == Role::input || role == Role::head;
    if (is_multiplied && leaves_[i].shape().rank() == 2) weights.push_back(leaves_[i]);
  }
  return {std::move(weights), precision, passes};
}

}  // namespace gyre
