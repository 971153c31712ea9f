#pragma once

#include <string>

#include "core/function_ref.hpp"
#include "kernels/backend.hpp"

// A vendor's BLAS behind Gyre's own signatures: Gemm, with no epilogue past the addend, and NewtonSchulz.

namespace gyre::lab {

struct Yardstick {
  /// Null if the library is missing.
  const kernels::Backend* backend;
  /// Its version, and for OpenBLAS the kernel that it chose; or why it is missing.
  std::string description;
  /// Without it, operands must be f32, and so are the products.
  bool has_bf16 = false;
};

/// On as many threads as Gyre has.
Yardstick openblas();
/// Through cuBLASLt, whose products need not overwrite their addend. It is loaded only by this call.
Yardstick cublas();

inline Yardstick yardstick_on(Device device) { return device == Device::cpu ? openblas() : cublas(); }

// What both are made of.

/// A matrix as a BLAS of Fortran's order takes it.
struct Columns {
  explicit Columns(const kernels::View& view);

  /// Whether the view is the transpose of what is stored, which is rows × cols.
  bool is_transposed;
  Index rows, cols;
  /// From one stored column to the next.
  Index leading;
};

/// The same product, or its transpose, whichever has a c that such a BLAS can write.
kernels::Gemm by_columns(const kernels::Gemm& op);

/// The usual form, with three dense products a step, on matrices of this dtype. `start` puts the first X in
/// place.
void iterate_densely(const kernels::NewtonSchulz& op, Device device, DType dtype,
                     FunctionRef<void(const kernels::View& x)> start, void (*multiply)(const kernels::Gemm&));

}  // namespace gyre::lab
