#include "models/parameter_set.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace gyre {

Var ParameterSet::add(const std::string& name, Role role, const Tensor& value, std::optional<MatrixView> view,
                      Index heads) {
  require(!std::ranges::contains(parameters_, name, &Parameter::name), "parameter {} is added twice", name);
  require(value && value.dtype() == DType::f32, "parameter {} must be an f32 tensor", name);
  const MatrixView matrices = view ? *view : MatrixView::plain(value.shape());
  require(matrices.shape().elements() == value.size(), "parameter {}: a view of {} does not cover {}", name,
          matrices.shape(), value.shape());
  require(heads >= 1 && matrices.rows % heads == 0, "parameter {}: {} rows do not split into {} heads", name,
          matrices.rows, heads);

  Var leaf(value.to(device_));
  if (!random_) leaf.node().gradient = leaf.value().empty_like();
  parameters_.push_back({name, role, leaf.value(), leaf.gradient(), matrices, heads});
  leaves_.push_back(leaf);
  if (value.shape().rank() == 2 && is_hidden_matrix(role)) hidden_.push_back(leaf);
  if (value.shape().rank() == 2 && role == Role::head) heads_.push_back(leaf);
  return leaf;
}

Tensor ParameterSet::first_weights(const std::string& name, const Shape& shape, float deviation) const {
  return random_ ? random_->fork(name).normal(shape, deviation) : Tensor::empty(shape, DType::f32, device_);
}

Var ParameterSet::add_matrix(const std::string& name, Role role, Index out, Index in, Index heads,
                             float deviation) {
  return add(name + ".weight", role, first_weights(name, {out, in}, deviation), {}, heads);
}

Var ParameterSet::add_embedding(const std::string& name, Index entries, Index width) {
  return add_matrix(name, Role::embedding, entries, width);
}

Linear ParameterSet::add_linear(const std::string& name, Role role, Index out, Index in, Index heads,
                                float deviation) {
  return {add_matrix(name, role, out, in, heads, deviation), add_bias(name, out)};
}

Var ParameterSet::add_bias(const std::string& name, Index size) {
  return add(name + ".bias", Role::bias, Tensor::zeros({size}));
}

std::vector<Var> ParameterSet::add_bank(const std::string& name, Index experts, Index out, Index in) {
  const Shape shape{experts, out, in};
  const Var bank = add(name + ".weight", Role::hidden, first_weights(name, shape, usual_deviation),
                       MatrixView::expert_bank(shape));
  leaves_.pop_back();
  std::vector<Var> matrices;
  for (Index i = 0; i < experts; ++i) {
    const Var& matrix = matrices.emplace_back(bank.value()[i]);
    matrix.node().gradient = bank.gradient()[i];
    leaves_.push_back(matrix);
    hidden_.push_back(matrix);
  }
  return matrices;
}

Norm ParameterSet::add_norm(const std::string& name, Index width) {
  return {add(name + ".weight", Role::gain, Tensor::full({width}, 1)), add_bias(name, width)};
}

void ParameterSet::add_logit_rows(const Var& leaf, const LogitRows& rows) {
  parameter_of(leaf).logit_rows.push_back(rows);
}

Parameter& ParameterSet::parameter_of(const Var& leaf) {
  const auto found = std::ranges::find(parameters_, leaf.value().address(),
                                       [](const Parameter& own) { return own.value.address(); });
  require(found != parameters_.end(), "the leaf is not in this parameter set");
  return *found;
}

PackedWeights ParameterSet::pack(DType precision, Passes passes) const {
  return {hidden_, precision, passes, heads_};
}

}  // namespace gyre
