#pragma once

#include <vector>

#include "core/tensor.hpp"

// LAPACK in f64, for initialisation and diagnostics; never inside a training step. A tensor's last two axes are
// the matrix and the others a batch. Elements that are not finite are refused.

namespace gyre::optim {

/// Of one matrix. LAPACK counts its workspace, a few times the matrix, in 32 bits.
inline constexpr Index most_svd_elements = (Index{1} << 28) - 1;

/// XXᵀ of one matrix X, laid wide.
class Gram {
 public:
  explicit Gram(const Tensor& matrix);

  Index size() const { return size_; }
  /// For col ≤ row.
  double operator()(Index row, Index col) const { return lower_[row * size_ + col]; }
  /// X's, largest first. Squaring in f64 costs about 1e-8 of the largest, which is less than f32 resolves.
  std::vector<double> singular_values() const;

 private:
  Index size_;
  std::vector<double> lower_;
};

/// Each matrix's singular values, largest first.
std::vector<std::vector<double>> singular_values(const Tensor& matrices);

/// What the exact polar factor does with directions whose singular value is zero, to f32's rounding.
enum class NullSpace : std::uint8_t {
  complete,  ///< Gives them 1 too, so the result is orthonormal.
  keep,      ///< Leaves them at 0, as Newton-Schulz does.
};

/// UVᵀ of each matrix, in f32.
Tensor exact_polar(const Tensor& matrices, NullSpace null_space);

/// The nearest matrices with no singular value above `largest`.
Tensor clip_spectrum(const Tensor& matrices, double largest);

}  // namespace gyre::optim
