#pragma once

#include "core/parameter.hpp"
#include "core/safetensors.hpp"

namespace gyre::lab {

/// A tensor in a safetensors file, which it keeps open.
struct SavedTensor {
  std::shared_ptr<const safetensors::Reader> file;
  const safetensors::Entry* entry;
  /// A matrix that is stored in × out. What follows gives it as out × in.
  bool is_transposed = false;

  Shape shape() const;
  /// Three axes are a batch of matrices, and more a convolution.
  MatrixView view() const;
  /// As f32. Refuses one that is not finite.
  Tensor read() const;
};

using SavedTensors = std::map<std::string, SavedTensor>;

/// Under their own names.
SavedTensors tensors_of(const std::shared_ptr<const safetensors::Reader>& file);

}  // namespace gyre::lab
