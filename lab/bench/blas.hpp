#pragma once

#include <string>

#include "kernels/backend.hpp"

namespace gyre::lab {

/// The yardstick: Gemm and NewtonSchulz through OpenBLAS's sgemm, on as many threads as Gyre has. It takes f32
/// views and no epilogue past the addend, multiplies in f32 whatever the precision, and has no other kernel.
const kernels::Backend& openblas_backend();

/// Its version, and the kernel that it chose for this CPU.
std::string describe_openblas();

}  // namespace gyre::lab
