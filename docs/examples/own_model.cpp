// A model of your own, trained with Muon: a gated MLP that learns (a + b) mod 13.

#include <fmt/core.h>

#include "autograd/tape.hpp"
#include "models/parameter_set.hpp"
#include "optim/recipes.hpp"

namespace {

using namespace gyre;

constexpr std::int32_t modulus = 13;
constexpr Index width = 32;

struct Adder {
  ParameterSet parameters{Random(7)};
  // A parameter's role decides which optimizer it goes to.
  Var table = parameters.add_embedding("embed", modulus, width / 2);
  Norm norm = parameters.add_norm("norm", width);
  Linear gate = parameters.add_linear("gate", Role::hidden, 2 * width, width);
  Linear up = parameters.add_linear("up", Role::hidden, 2 * width, width);
  Linear head = parameters.add_linear("head", Role::head, modulus, 2 * width);

  /// [examples, modulus], for pairs of [examples, 2].
  Var logits(const Tensor& pairs) const {
    const Var x = layer_norm(reshape(embedding(table, pairs), {pairs.size(0), width}), norm);
    return linear(gelu(linear(x, gate)) * linear(x, up), head);
  }
};

}  // namespace

int main() {
  std::vector<std::int32_t> operands, sums;
  for (std::int32_t a = 0; a < modulus; ++a) {
    for (std::int32_t b = 0; b < modulus; ++b) {
      operands.insert(operands.end(), {a, b});
      sums.push_back((a + b) % modulus);
    }
  }
  const Tensor pairs = Tensor::of_ids({std::ssize(sums), 2}, operands);
  const Tensor targets = Tensor::of_ids({std::ssize(sums)}, sums);

  const Adder model;
  optim::Optimizer optimizer(model.parameters.all(), optim::routes(optim::defaults("muon")));
  double loss = 0;
  for (int step = 0; step <= 200; ++step) {
    loss =
        differentiate(model.parameters.leaves(), [&] { return cross_entropy(model.logits(pairs), targets); });
    optimizer.step();
    if (step % 40 == 0) fmt::print("step {:3}  loss {:.4f}\n", step, loss);
  }
  return loss < 0.1 ? 0 : 1;  // Guessing scores ln 13 = 2.56.
}
