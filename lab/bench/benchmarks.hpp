#pragma once

#include <string>
#include <vector>

#include "lab/bench/yardstick.hpp"
#include "models/transformer.hpp"
#include "optim/recipes.hpp"

// Gyre's kernels beside the BLAS yardstick, on the same operands in the same run.

namespace gyre::lab {

struct BenchOptions {
  Device device;
  DType precision;
  /// For each timing, roughly.
  double seconds;
  Yardstick yardstick;

  DType yardstick_precision() const { return yardstick.has_bf16 ? precision : DType::f32; }
};

struct Timing {
  std::string name;
  /// Without a yardstick, its figures are NaN.
  double ms, yardstick_ms;
  /// Of the usual dense algorithm.
  double flops;
  /// Further figures, under their keys in JSON. Errors are relative distances in the Frobenius norm.
  std::vector<std::pair<std::string, double>> extras;
};

/// Which of a linear layer's three products.
enum class Pass : std::uint8_t {
  forward,          ///< y = x·Wᵀ
  input_gradient,   ///< dx = dy·W
  weight_gradient,  ///< dW = dyᵀ·x
};

/// c[rows × cols] over a depth, with the operands lying as they do in that pass.
struct ProductShape {
  Index rows, cols, depth;
  Pass pass = Pass::forward;
};

/// The twelve products of one block.
std::vector<ProductShape> block_products(Index tokens, Index width);

/// Operands are stored in the precision, and so is c unless it is a weight's gradient. Packing is timed.
/// Where the yardstick has the same precision, `difference` is the distance between the two results.
Timing time_gemm(const ProductShape& shape, const BenchOptions& options);

/// Newton-Schulz on Gaussian f32 matrices of [count, rows, cols]. `error` and `yardstick_error` are the first
/// matrix's distances from the polar factor of an f64 SVD, most of which is the iteration's own.
Timing time_polar(const Shape& shape, std::span<const optim::Quintic> steps, const BenchOptions& options);

/// A whole training step. Its yardstick and its FLOPs are the hidden matrices' products alone. On a CPU,
/// `floor_ms` is what all the step's products would take at the ceiling.
Timing time_step(const ModelConfig& config, Index sequences, const optim::Settings& settings,
                 const BenchOptions& options);

}  // namespace gyre::lab
