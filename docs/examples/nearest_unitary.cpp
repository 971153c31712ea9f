// Restores a CNOT gate that has drifted to the nearest unitary, by the iteration that Muon runs on its updates.

#include <fmt/core.h>

#include <complex>

#include "core/random.hpp"
#include "optim/polar.hpp"

namespace {

using namespace gyre;

std::complex<double> entry(const optim::Complex& gate, Index row, Index col) {
  return {gate.real[row][col].item(), gate.imaginary[row][col].item()};
}

/// ‖GGᴴ − I‖_F, which is 0 if the gate keeps probabilities summing to 1.
double leakage(const optim::Complex& gate) {
  double squares = 0;
  for (Index i = 0; i < 4; ++i) {
    for (Index j = 0; j < 4; ++j) {
      std::complex<double> product = i == j ? -1 : 0;
      for (Index k = 0; k < 4; ++k) product += entry(gate, i, k) * std::conj(entry(gate, j, k));
      squares += std::norm(product);
    }
  }
  return std::sqrt(squares);
}

double distance(const optim::Complex& a, const optim::Complex& b) {
  double squares = 0;
  for (Index i = 0; i < 16; ++i) squares += std::norm(entry(a, i / 4, i % 4) - entry(b, i / 4, i % 4));
  return std::sqrt(squares);
}

}  // namespace

int main() {
  const optim::Complex cnot{Tensor::of({4, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0}),
                            Tensor::zeros({4, 4})};
  const optim::Complex drifted{Random(1).normal({4, 4}, 0.05F), Random(2).normal({4, 4}, 0.05F)};
  for (Index i = 0; i < 16; ++i) drifted.real.span()[i] += cnot.real.span()[i];

  const optim::Complex restored = optim::converged_polar(drifted);
  // The drift's unitary part stays: nothing in the gate says which unitary was meant.
  fmt::print("drifted:  leakage {:.1e}, {:.3f} from CNOT\n", leakage(drifted), distance(drifted, cnot));
  fmt::print("restored: leakage {:.1e}, {:.3f} from CNOT\n", leakage(restored), distance(restored, cnot));
  const bool is_nearest = distance(restored, drifted) < distance(cnot, drifted);
  return leakage(restored) < 1e-5 && is_nearest && distance(restored, cnot) < distance(drifted, cnot) ? 0 : 1;
}
