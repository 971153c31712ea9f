#pragma once

#include <algorithm>
#include <cmath>

#include "core/tensor.hpp"

namespace gyre::lab {

/// Of an f32 tensor.
inline bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.span(), [](float x) { return std::isfinite(x); });
}

}  // namespace gyre::lab
