#pragma once

#include <optional>
#include <string>

#include "core/random.hpp"
#include "optim/recipes.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {

/// Weights from N(0, 0.1²) that follow from the name, and a zero gradient.
inline Parameter parameter_of(const std::string& name, Role role, const Shape& shape,
                              std::optional<MatrixView> view = {}, Index heads = 1) {
  return {name,
          role,
          Random(1).fork(name).normal(shape, 0.1F),
          Tensor::zeros(shape),
          view ? *view : MatrixView::plain(shape),
          heads};
}

inline Parameter hidden(const Shape& shape, std::optional<MatrixView> view = {}, Index heads = 1) {
  return parameter_of("w", Role::hidden, shape, view, heads);
}

/// The named optimizer, ready to step.
inline optim::Optimizer started(const std::vector<Parameter>& parameters, const optim::Settings& settings,
                                const optim::OptimizerOptions& options = {}) {
  optim::Optimizer optimizer(parameters, optim::routes(settings), options);
  optimizer.project();
  return optimizer;
}

/// Whether Adam, with its epsilon, takes a part of a hidden matrix's step.
inline bool has_epsilon(const std::string& optimizer) {
  return optimizer == "adamw" || optimizer == "mupadam" || optimizer == "muown" || optimizer == "dervish";
}

/// Gaussian gradients that follow from the name and the step.
inline void draw_gradients(const std::vector<Parameter>& parameters, Index step, float deviation = 1) {
  for (const Parameter& parameter : parameters) {
    parameter.gradient.copy_from(
        Random(2).fork(parameter.name).fork(step).normal(parameter.gradient.shape(), deviation));
  }
}

inline void run_steps(optim::Optimizer& optimizer, const std::vector<Parameter>& parameters, Index steps) {
  for (Index i = 0; i < steps; ++i) {
    draw_gradients(parameters, optimizer.steps_taken());
    optimizer.step();
  }
}

using Snapshot = std::map<std::string, std::vector<std::byte>>;

/// The bits of every weight and buffer.
inline Snapshot snapshot(const std::vector<Parameter>& parameters, const optim::Optimizer& optimizer) {
  std::map<std::string, Tensor> tensors = optimizer.state();
  for (const Parameter& parameter : parameters) tensors[parameter.name] = parameter.value;
  Snapshot bits;
  for (const auto& [key, tensor] : tensors) bits[key].assign(tensor.bytes().begin(), tensor.bytes().end());
  return bits;
}

/// alpha·a + beta·b, on the host.
inline Tensor mixed(double alpha, const Tensor& a, double beta, const Tensor& b) {
  Tensor result = a.clone();
  for (Index i = 0; i < a.size(); ++i) result.span()[i] = alpha * a.span()[i] + beta * b.span()[i];
  return result;
}

inline Tensor times(double factor, const Tensor& a) { return mixed(factor, a, 0, a); }

/// Matrices whose singular values fall about as exp(−fall·i), like those of a gradient.
inline Tensor ill_conditioned(const Shape& shape, double fall) {
  const Tensor left = Random(9).normal(shape.with(2, shape[1])), right = Random(10).normal(shape);
  for (Index i = 0; i < left.size(); ++i) left.span()[i] *= std::exp(-fall * (i % shape[1]));
  Tensor product = right.empty_like();
  kernels::on(product).gemm(
      {kernels::as_matrices(product), kernels::as_matrices(left), kernels::as_matrices(right)});
  return product;
}

/// Zero but for the diagonal.
inline Tensor diagonal(Index rows, Index cols, const std::vector<float>& entries) {
  Tensor matrix = Tensor::zeros({rows, cols});
  for (std::size_t i = 0; i < entries.size(); ++i) matrix.span()[i * (cols + 1)] = entries[i];
  return matrix;
}

}  // namespace gyre::test
