#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/parity/operands.hpp"

// One seeded table of cases for every kernel, which `gyre parity` and the tests run on every backend.

namespace gyre::kernels::parity {

struct Case {
  std::string kernel;
  /// The lowest precision that it computes or stores in.
  DType precision;
  std::string description;
  /// On the largest error of an output, over that output's largest element or 1.
  double tolerance;
  /// Makes the operands, and calls the kernel.
  std::function<void(const Backend&, Operands&)> call;
};

/// Those for every device.
std::vector<Case> all_cases();
/// The same, and int8's.
std::vector<Case> cpu_cases();

/// Products with more tiles than a GPU has multiprocessors, which it gives to other kernels than small ones.
/// They would take the reference minutes, so their oracle is the CPU's backend.
std::vector<Case> large_product_cases(int multiprocessors);

/// The case's outputs. Throws Error if the kernel wrote anywhere else.
std::vector<std::vector<float>> run(const Case& kernel_case, const Backend& backend,
                                    Alignment alignment = Alignment::odd);

/// More cases for a GPU, which reach the paths that only whole quads, wide heads and long rows take.
std::vector<Case> gpu_cases();

/// How a backend did on one kernel in one precision: the case that came nearest to its tolerance.
struct Finding {
  std::string backend, kernel;
  DType precision;
  Index cases = 0;
  std::string worst_case;
  double error = 0, tolerance = 1;

  bool passed() const { return error <= tolerance; }
};

/// Compares each backend with the oracle. A GPU runs each case in both alignments, but for those in int8.
std::vector<Finding> compare(const std::vector<Case>& cases, const std::vector<const Backend*>& backends,
                             const Backend& oracle = reference_backend());

// The table's parts.
void add_gemm_cases(std::vector<Case>& cases);
void add_elementwise_cases(std::vector<Case>& cases);
void add_layer_cases(std::vector<Case>& cases);
void add_cap_cases(std::vector<Case>& cases);
void add_gpu_elementwise_cases(std::vector<Case>& cases);
void add_gpu_layer_cases(std::vector<Case>& cases);

/// For a result of a few f32 operations, stored in this dtype: rounding to bf16 may tip either way.
inline double storage_tolerance(DType dtype) { return dtype == DType::bf16 ? 0x1p-7 : 2e-6; }

}  // namespace gyre::kernels::parity
