#include "models/classifier.hpp"

#include <cmath>

namespace gyre {

Classifier::Classifier(const ClassifierConfig& config, Seed seed, Device device) : Model(config, seed, device) {
  const auto add = [&](const std::string& name, Role role, Index layer) {
    const Index out = config.width_before(layer + 1), in = config.width_before(layer);
    return parameters_.add_linear(name, role, out, in, 1, 1 / std::sqrt(static_cast<float>(in)));
  };
  for (Index layer = 0; layer + 1 < config.layers; ++layer) {
    layers_.push_back(add(fmt::format("layers.{}", layer), layer == 0 ? Role::input : Role::hidden, layer));
  }
  head_ = add("head", Role::head, config.layers - 1);
}

Var Classifier::forward(const Tensor& examples, const ForwardOptions& options) const {
  Var x = cast(Var(examples.to(device())), options.precision);
  for (const Linear& layer : layers_) x = relu(linear(x, layer));
  return x;
}

}  // namespace gyre
