// An optimizer stage of your own: Muon that steps only where its update agrees in sign with the gradient.

#include <fmt/core.h>

#include "autograd/tape.hpp"
#include "models/parameter_set.hpp"
#include "optim/recipes.hpp"

namespace {

using namespace gyre;

optim::Stage follow_gradient() {
  const auto apply = [](optim::Slot&, optim::Update& update) {
    const Tensor direction = update.rewrite_direction();
    optim::multiply(update.direction, direction,
                    optim::mapped(kernels::MapOp::agree, direction, update.gradient));
  };
  return {.name = "follow_gradient", .apply = apply};
}

}  // namespace

int main() {
  ParameterSet parameters{Random(7)};
  const Linear layer = parameters.add_linear("layer", Role::hidden, 8, 16);
  const Var inputs(Random(1).normal({64, 16}));
  const Var targets = matmul(inputs, Var(Random(2).normal({16, 8}, 0.25F)));

  optim::Routes routes = optim::routes(optim::defaults("muon"));
  routes.at(Role::hidden).insert_before("descend", follow_gradient());
  optim::Optimizer optimizer(parameters.all(), routes);

  double loss = 0;
  for (int step = 0; step <= 200; ++step) {
    loss = differentiate(parameters.leaves(), [&] {
      const Var error = linear(inputs, layer) - targets;
      return mean(error * error);
    });
    optimizer.step();
    if (step % 40 == 0) fmt::print("step {:3}  loss {:.4f}\n", step, loss);
  }
  return loss < 0.01 ? 0 : 1;  // It starts near 1.
}
