#pragma once

#include "kernels/backend.hpp"

// The backends that are compiled over twin/immintrin.h.

namespace gyre::kernels {

// clang-format off
namespace avx512_twin { extern const Backend backend; }
namespace avx512bf16_twin { extern const Backend backend; }
namespace amx_twin { extern const Backend backend; }
// clang-format on

}  // namespace gyre::kernels
