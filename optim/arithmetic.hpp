#pragma once

#include <span>

#include "kernels/backend.hpp"

// The kernels that stages are written in, on whole f32 tensors. The result comes first, and may be an operand.

namespace gyre::optim {

/// out = value
inline void fill(const Tensor& out, float value) {
  kernels::on(out).map({.op = kernels::MapOp::fill, .out = kernels::as_flat(out), .alpha = value});
}

/// out = alpha·a
inline void scale(const Tensor& out, float alpha, const Tensor& a) {
  using kernels::as_flat;
  kernels::on(out).map({.op = kernels::MapOp::scale, .out = as_flat(out), .a = as_flat(a), .alpha = alpha});
}

/// out = op(a, b), where axes of size 1 broadcast.
inline void map(kernels::MapOp op, const Tensor& out, const Tensor& a, const Tensor& b = {}, float alpha = 1,
                float beta = 1) {
  using kernels::as_matrices;
  kernels::on(out).map({op, as_matrices(out), as_matrices(a), as_matrices(b), alpha, beta});
}

/// The same into a new tensor, shaped as the larger operand.
inline Tensor mapped(kernels::MapOp op, const Tensor& a, const Tensor& b = {}) {
  Tensor out = (b && b.size() > a.size() ? b : a).empty_like();
  map(op, out, a, b);
  return out;
}

/// out = alpha·a + beta·b
inline void combine(const Tensor& out, float alpha, const Tensor& a, float beta, const Tensor& b) {
  map(kernels::MapOp::combine, out, a, b, alpha, beta);
}

/// mean ← beta·mean + (1 − beta)·sample
inline void average(const Tensor& mean, const Tensor& sample, double beta) {
  combine(mean, beta, mean, 1 - beta, sample);
}

/// out = a ⊙ b
inline void multiply(const Tensor& out, const Tensor& a, const Tensor& b) {
  map(kernels::MapOp::multiply, out, a, b);
}

/// out += alpha·a ⊙ b
inline void add_product(const Tensor& out, float alpha, const Tensor& a, const Tensor& b) {
  using kernels::as_matrices;
  kernels::on(out).map(
      {kernels::MapOp::multiply, as_matrices(out), as_matrices(a), as_matrices(b), alpha, 1, true});
}

/// Holds each element within [low, high].
inline void clamp(const Tensor& out, float low, float high) {
  using kernels::as_flat;
  kernels::on(out).map({kernels::MapOp::clamp, as_flat(out), as_flat(out), {}, low, high});
}

/// out = Σ a ⊙ b over the axes where out has size 1.
inline void dot(const Tensor& out, const Tensor& a, const Tensor& b) {
  using kernels::as_matrices;
  kernels::on(out).reduce({kernels::ReduceOp::dot, as_matrices(out), as_matrices(a), as_matrices(b)});
}

/// out = √Σ a² over the axes where out has size 1.
inline void norm(const Tensor& out, const Tensor& a) {
  using kernels::as_matrices;
  kernels::on(out).reduce({kernels::ReduceOp::norm, as_matrices(out), as_matrices(a)});
}

/// The Frobenius norm of each matrix of [count, rows, cols], shaped to broadcast over it.
inline Tensor matrix_norms(const Tensor& matrices) {
  Tensor norms = matrices.empty_like({matrices.size(0), 1, 1}, DType::f32);
  norm(norms, matrices);
  return norms;
}

/// out = the mean of all of a.
inline void mean(const Tensor& out, const Tensor& a) {
  using kernels::as_flat;
  kernels::on(out).reduce({kernels::ReduceOp::sum, as_flat(out), as_flat(a), {}, 1.F / a.size()});
}

/// √Σ a² on the host. It is finite only if every element is.
inline double norm(const Tensor& a) {
  const Tensor result = a.empty_like({}, DType::f32);
  norm(result, a);
  return result.item();
}

/// out = the Newton-Schulz steps on each matrix of x.
inline void iterate(const Tensor& out, const Tensor& x, std::span<const kernels::Quintic> steps,
                    DType precision, bool normalize = true) {
  using kernels::as_matrices;
  kernels::on(out).newton_schulz({as_matrices(out), as_matrices(x), steps, precision, normalize});
}

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.95;
  float epsilon = 1e-8F;
};

/// Adam's kernel, but for its gradient and its result.
inline kernels::Adam adam_averages(const Tensor& mean, const Tensor& square, const AdamOptions& options,
                                   Index step) {
  return {.mean = mean.data<float>(),
          .square = square.data<float>(),
          .size = mean.size(),
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .epsilon = options.epsilon,
          .step = step};
}

/// Moves the averages of the gradient and of its square, and gives out = m̂/(√v̂ + ε).
inline void adam_direction(const Tensor& out, const Tensor& mean, const Tensor& square, const Tensor& gradient,
                           const AdamOptions& options, Index step) {
  kernels::Adam adam = adam_averages(mean, square, options, step);
  adam.direction = out.data<float>();
  adam.gradient = gradient.data<float>();
  kernels::on(out).adam(adam);
}

}  // namespace gyre::optim
