#pragma once

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/kernels.hpp"

// Each kernel as its formula: plain loops, sums in double, no threads, and no mathematics shared with the fast
// paths. Read these first; every other backend is tested against them.

namespace gyre::kernels::reference {

void gemm(const Gemm& op);
void newton_schulz(const NewtonSchulz& op);
void cap(std::span<const Cap> caps);

void map(const Map& op);
void reduce(const Reduce& op);
void dropout(const Dropout& op);
void uniform(const Uniform& op);
void adam(const Adam& op);

void gram_schmidt(const GramSchmidt& op);
void top_choices(const TopChoices& op);

void layer_norm(const LayerNorm& op);
void layer_norm_backward(const LayerNormBackward& op);
void embedding(const Embedding& op);
void embedding_backward(const EmbeddingBackward& op);
void cross_entropy(const CrossEntropy& op);

void rope(const Rope& op);
void attention(const Attention& op);
void attention_backward(const AttentionBackward& op);

/// An operand that is left out reads as 0.
inline double get(const View& view, Index matrix, Index row, Index col) {
  if (!view) return 0;
  if (view.dtype == DType::bf16) return static_cast<float>(*view.at<BFloat16>(matrix, row, col));
  return *view.at<float>(matrix, row, col);
}

inline void put(const View& view, Index matrix, Index row, Index col, double value, bool accumulate = false) {
  const auto result = static_cast<float>(accumulate ? get(view, matrix, row, col) + value : value);
  if (view.dtype == DType::bf16) {
    *view.at<BFloat16>(matrix, row, col) = BFloat16(result);
  } else {
    *view.at<float>(matrix, row, col) = result;
  }
}

template <class Visit>
void for_each_element(const View& view, const Visit& visit) {
  for (Index matrix = 0; matrix < view.count; ++matrix) {
    for (Index row = 0; row < view.rows; ++row) {
      for (Index col = 0; col < view.cols; ++col) visit(matrix, row, col);
    }
  }
}

using Matrix = std::vector<std::vector<double>>;

/// factor·XXᵀ, which for a symmetric X is its square.
inline Matrix gram_of(const Matrix& x, double factor = 1) {
  Matrix result(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    for (const std::vector<double>& other : x)
      result[i].push_back(factor * std::inner_product(other.begin(), other.end(), x[i].begin(), 0.0));
  }
  return result;
}

inline double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
inline double gelu(double x) { return x * normal_cdf(x); }
inline double gelu_slope(double x) {
  return normal_cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
}

inline double tanh_of_cubic(double x) {
  return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}
inline double tanh_gelu(double x) { return x * (1 + tanh_of_cubic(x)) / 2; }
inline double tanh_gelu_slope(double x) {
  const double t = tanh_of_cubic(x);
  return (1 + t) / 2 + x * (1 - t * t) * std::sqrt(2 / std::numbers::pi) * (1 + 3 * 0.044715 * x * x) / 2;
}

}  // namespace gyre::kernels::reference
