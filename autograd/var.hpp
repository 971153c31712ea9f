#pragma once

#include <memory>

#include "core/tensor.hpp"

namespace gyre {

/// A tensor as a node of the computation. Copies of a Var are the same node.
class Var {
 public:
  struct Node {
    Tensor value;
    Tensor gradient;
    /// Whether the loss being differentiated depends on a leaf through this node.
    bool tracked = false;
    /// A leaf's place in the list given to `differentiate`, while that runs.
    Index leaf = -1;
    /// A weight laid out for x·Wᵀ and for dy·W, while a PackedWeights holds it.
    Tensor packed_forward, packed_backward;
    DType packed_precision = DType::f32;
  };

  /// No node at all, which is how an optional operand is left out.
  Var() = default;
  /// A leaf: a constant, or a parameter once it is listed in `differentiate`.
  explicit Var(Tensor value) : node_(std::make_shared<Node>(Node{.value = std::move(value)})) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Tensor& value() const { return node_->value; }
  const Shape& shape() const { return value().shape(); }
  DType dtype() const { return value().dtype(); }
  Device device() const { return value().device(); }
  bool tracked() const { return node_ && node_->tracked; }

  /// Where `differentiate` leaves a leaf's gradient. It stays at one address, and is zero at first.
  const Tensor& gradient() const {
    if (!node_->gradient) node_->gradient = Tensor::zeros(shape(), dtype(), device());
    return node_->gradient;
  }

  Node& node() const { return *node_; }

 private:
  std::shared_ptr<Node> node_;
};

}  // namespace gyre
