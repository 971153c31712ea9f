#pragma once

#include <optional>

#include "core/file.hpp"
#include "optim/polar.hpp"

namespace gyre::lab {

struct PolarOptions {
  /// Without any, the exact factor from the SVD.
  std::vector<optim::Quintic> steps;
  Device device = Device::cpu;
  DType precision = DType::f32;
};

struct PolarCounts {
  Index tensors = 0;
  Index matrices = 0;
  /// The tensors that hold no matrix of floats.
  Index copied = 0;
};

/// Writes a safetensors file again with each matrix orthogonalised, holding one tensor at a time. Names,
/// dtypes, metadata and all other tensors stay as they are. The paths may be the same.
PolarCounts polar_file(const Path& input, const Path& output, const PolarOptions& options);

}  // namespace gyre::lab
