#pragma once

#include "kernels/backend.hpp"

// The backends that are compiled over twin/immintrin.h.

namespace gyre::kernels {

// clang-format off
namespace avx512_twin { extern const Backend backend; }
namespace avx512bf16_twin { extern const Backend backend; }
namespace amx_twin { extern const Backend backend; }
// clang-format on

/// The backends that this CPU runs, and then the twins that were built.
inline std::vector<const Backend*> cpu_backends_and_twins() {
  std::vector<const Backend*> backends = cpu_backends();
#ifdef GYRE_AVX512
  backends.insert(backends.end(), {&avx512_twin::backend, &avx512bf16_twin::backend, &amx_twin::backend});
#endif
  return backends;
}

}  // namespace gyre::kernels
