#pragma once

#include <span>

#include "core/tensor.hpp"

namespace gyre::optim {

/// A tensor of which each peer has its own, and the peer that is in charge of it.
struct Owned {
  Tensor tensor;
  int owner;
};

/// The processes that train one model together, as one of them sees them. All make the same calls in the same
/// order, on f32 tensors of the same shapes. On a GPU a call joins the queue, and so must be outside a graph.
class Peers {
 public:
  enum class Reduction : std::uint8_t { sum, max };

  virtual ~Peers() = default;

  /// From 0.
  virtual int rank() const = 0;
  virtual int count() const = 0;

  /// Leaves the result with every peer.
  virtual void reduce(const Tensor& tensor, Reduction reduction) const = 0;
  /// Leaves each sum with its owner alone.
  virtual void sum_at_owners(std::span<const Owned> tensors) const = 0;
  virtual void copy_from_owners(std::span<const Owned> tensors) const = 0;
};

}  // namespace gyre::optim
