#pragma once

#include <algorithm>
#include <cmath>
#include <valarray>

#include "optim/recipes.hpp"

// The optimizers as their papers write them, for one matrix, in double precision. They share no arithmetic with
// the library.

namespace gyre::test::formulas {

struct Matrix {
  Index rows = 0, cols = 0;
  std::valarray<double> values;

  Matrix(Index rows, Index cols) : rows(rows), cols(cols), values(0.0, rows * cols) {}
  explicit Matrix(const Tensor& tensor) : Matrix(tensor.size(0), tensor.size(1)) {
    std::ranges::copy(tensor.span(), std::begin(values));
  }

  double& operator()(Index row, Index col) { return values[row * cols + col]; }
  double operator()(Index row, Index col) const { return values[row * cols + col]; }
  Tensor tensor() const { return Tensor::of({rows, cols}, {std::begin(values), std::end(values)}); }
};

inline Matrix operator*(double factor, Matrix a) {
  a.values *= factor;
  return a;
}

inline Matrix operator+(Matrix a, const Matrix& b) {
  a.values += b.values;
  return a;
}

inline Matrix operator-(const Matrix& a, const Matrix& b) { return a + -1 * b; }

inline Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.cols);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < b.cols; ++j) {
      for (Index k = 0; k < a.cols; ++k) product(i, j) += a(i, k) * b(k, j);
    }
  }
  return product;
}

inline Matrix transposed(const Matrix& a) {
  Matrix result(a.cols, a.rows);
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.cols; ++j) result(j, i) = a(i, j);
  }
  return result;
}

inline Matrix normalized(const Matrix& x) { return 1 / std::sqrt((x.values * x.values).sum()) * x; }

inline Matrix newton_schulz(const Matrix& input) {
  Matrix x = normalized(input);
  for (int step = 0; step < 5; ++step) {
    const Matrix gram = x * transposed(x);
    x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram * gram) * x;
  }
  return x;
}

inline Matrix cubic_rounds(Matrix x, int rounds) {
  for (int round = 0; round < rounds; ++round) x = 1.5 * x - 0.5 * (x * transposed(x)) * x;
  return x;
}

inline Matrix polar(const Matrix& x) { return cubic_rounds(normalized(x), 50); }

class Adam {
 public:
  Adam(const optim::Settings& settings, Index rows, Index cols)
      : beta1_(settings.beta1), beta2_(settings.beta2), mean_(rows, cols), square_(rows, cols) {}

  Matrix direction(Matrix g) {
    ++step_;
    mean_ = beta1_ * mean_ + (1 - beta1_) * g;
    square_.values = beta2_ * square_.values + (1 - beta2_) * g.values * g.values;
    g.values = mean_.values / (1 - std::pow(beta1_, step_)) /
               (std::sqrt(square_.values / (1 - std::pow(beta2_, step_))) + 1e-8);
    return g;
  }

 private:
  double beta1_, beta2_;
  Matrix mean_, square_;
  int step_ = 0;
};

/// With MONA's term in the paper's form, from the previous gradient.
class Momentum {
 public:
  Momentum(const optim::Settings& settings, Index rows, Index cols)
      : settings_(settings), mean_(rows, cols), change_(rows, cols), previous_(rows, cols) {}

  Matrix direction(Matrix g) {
    if (const double beta = settings_.mona_beta; beta > 0) {
      change_ = beta * change_ + (1 - beta) * (g - previous_);
      previous_ = g;
      g = g + settings_.mona_alpha.value_or(-1 / (2 * (1 - beta))) * change_;
    }
    const double mu = settings_.momentum.value();
    mean_ = mu * mean_ + (1 - mu) * g;
    return settings_.nesterov ? (1 - mu) * g + mu * mean_ : mean_;
  }

 private:
  optim::Settings settings_;
  Matrix mean_, change_, previous_;
};

/// A gradient, and the schedule's factor at its step.
struct Step {
  Matrix gradient;
  double factor;
};

inline Matrix adamw(const optim::Settings& settings, const Matrix& initial, const std::vector<Step>& steps) {
  Matrix w = initial;
  Adam adam(settings, w.rows, w.cols);
  for (const Step& step : steps) {
    const double rate = settings.lr * step.factor;
    w = (1 - rate * settings.weight_decay) * w - rate * adam.direction(step.gradient);
  }
  return w;
}

inline Matrix muon(const optim::Settings& settings, const Matrix& initial, const std::vector<Step>& steps) {
  Matrix w = initial;
  Momentum momentum(settings, w.rows, w.cols);
  const double scale = std::sqrt(std::max(1.0, 1.0 * w.rows / w.cols));
  for (const Step& step : steps) {
    const double rate = settings.lr * step.factor;
    w = (1 - rate * settings.weight_decay) * w -
        rate * scale * newton_schulz(momentum.direction(step.gradient));
  }
  return w;
}

/// Retracts exactly, and holds the scales as a diagonal matrix.
inline Matrix dervish(const optim::Settings& settings, const Matrix& w, const std::vector<Step>& steps) {
  if (w.rows > w.cols) {
    std::vector<Step> wide_steps = steps;
    for (Step& step : wide_steps) step.gradient = transposed(step.gradient);
    return transposed(dervish(settings, transposed(w), wide_steps));
  }
  Momentum momentum(settings, w.rows, w.cols);
  Adam adam(settings, w.rows, w.rows);
  Matrix q = polar(w), s(w.rows, w.rows);
  const auto set_scales = [&](const Matrix& source) {
    for (Index i = 0; i < w.rows; ++i) s(i, i) = std::clamp(source(i, i), settings.floor, settings.cap);
  };
  const auto tangent = [&](const Matrix& d) { return d - 0.5 * (d * transposed(q) + q * transposed(d)) * q; };

  Matrix lengths = w * transposed(w);
  lengths.values = std::sqrt(std::abs(lengths.values));
  set_scales(lengths);
  for (const Step& step : steps) {
    const Matrix scale_direction = adam.direction(step.gradient * transposed(q));
    const Matrix turn = tangent(newton_schulz(tangent(momentum.direction(s * step.gradient))));
    q = polar(q - settings.lr * step.factor * turn);
    const double rate = settings.scale_lr * step.factor;
    set_scales((1 - rate * settings.weight_decay) * s - rate * scale_direction);
  }
  return s * q;
}

}  // namespace gyre::test::formulas
