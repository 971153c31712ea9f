#pragma once

#include "models/model.hpp"

namespace gyre {

/// A ReLU MLP with a bottleneck in the middle, from f32 [examples, features] to [examples, classes]. Weights
/// start at variance 1/fan-in.
class Classifier final : public Model {
 public:
  Classifier(const ClassifierConfig& config, Seed seed, Device device = Device::cpu);

  const ClassifierConfig& config() const { return std::get<ClassifierConfig>(sizes_); }

 private:
  Var forward(const Tensor& examples, const ForwardOptions& options) const override;

  std::vector<Linear> layers_;
};

}  // namespace gyre
