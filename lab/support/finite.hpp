#pragma once

#include <algorithm>
#include <cmath>

#include "core/tensor.hpp"

namespace gyre::lab {

/// Of an f32 tensor.
inline bool is_finite(const Tensor& tensor) {
  const Tensor on_host = tensor.to(Device::cpu);
  return std::ranges::all_of(on_host.span(), [](float x) { return std::isfinite(x); });
}

}  // namespace gyre::lab
