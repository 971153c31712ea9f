#pragma once

#include <string>
#include <vector>

#include "autograd/ops.hpp"
#include "autograd/packed_weights.hpp"
#include "core/parameter.hpp"

namespace gyre {

/// A model's parameters: leaves for autograd, and the same memory with names and roles for an optimizer.
/// Initial values follow from the seed and the name alone. To tie two weights, use one Var twice.
class ParameterSet {
 public:
  static constexpr float usual_deviation = 0.02F;

  /// Without a stream, matrices and gradients start unset, and take no memory until they are written.
  explicit ParameterSet(std::optional<Random> random, Device device = Device::cpu)
      : random_(random), device_(device) {}

  /// Registers a tensor, or its copy on the set's device. The view defaults to the plain one.
  Var add(const std::string& name, Role role, const Tensor& value, std::optional<MatrixView> view = {},
          Index heads = 1);

  /// NAME.weight from N(0, deviation²).
  Var add_matrix(const std::string& name, Role role, Index out, Index in, Index heads = 1,
                 float deviation = usual_deviation);
  Var add_embedding(const std::string& name, Index entries, Index width);
  /// The same, and NAME.bias at 0.
  Linear add_linear(const std::string& name, Role role, Index out, Index in, Index heads = 1,
                    float deviation = usual_deviation);
  /// NAME.bias at 0.
  Var add_bias(const std::string& name, Index size);
  /// A registered table, to serve as a linear layer's weight too.
  Var tie(const Var& table) { return heads_.emplace_back(table); }
  /// A hidden NAME.weight of [experts, out, in]: one parameter for an optimizer, and a leaf for each expert.
  std::vector<Var> add_bank(const std::string& name, Index experts, Index out, Index in);
  /// NAME.weight at 1, and NAME.bias at 0.
  Norm add_norm(const std::string& name, Index width);

  /// Tells optimizers which rows of a registered leaf scale attention logits.
  void add_logit_rows(const Var& leaf, const LogitRows& rows);
  /// What optimizers are told of a registered leaf, to add to it.
  Parameter& parameter_of(const Var& leaf);

  Device device() const { return device_; }
  const std::vector<Parameter>& all() const { return parameters_; }
  const std::vector<Var>& leaves() const { return leaves_; }

  /// Packs the matrices of linear layers for as long as the result lives.
  PackedWeights pack(DType precision, Passes passes) const;

 private:
  Tensor first_weights(const std::string& name, const Shape& shape, float deviation) const;

  std::optional<Random> random_;
  Device device_;
  std::vector<Parameter> parameters_;
  std::vector<Var> leaves_, hidden_, heads_;
};

}  // namespace gyre
