#pragma once

#include <optional>
#include <vector>

#include "models/config.hpp"
#include "models/mixture.hpp"

namespace gyre {

/// A model ignores the options for parts that it lacks.
struct ForwardOptions {
  /// Of the products and of the activations between them. Weights, the residual stream and logits stay f32.
  DType precision = DType::f32;
  /// Turns dropout on, with this step's stream.
  std::optional<Random> dropout;
  /// Where these sequences start in the step's batch, so that their dropout masks ignore how it is divided.
  Index first_sequence = 0;
  /// Receives one entry per block.
  std::vector<AttentionStatistics>* statistics = nullptr;
  /// From Transformer::new_cache. The tokens continue it, and join it.
  std::vector<KeyValueCache>* cache = nullptr;
  /// Receives one entry per mixture of experts.
  std::vector<RouterStatistics>* routers = nullptr;
};

/// What training asks of a model. On the CPU, threads may call `logits` at the same time.
class Model {
 public:
  virtual ~Model() = default;

  /// f32, with the classes as the last axis. The inputs may be on the host.
  Var logits(const Tensor& inputs, const ForwardOptions& options = {}) const {
    return forward(inputs, options);
  }

  Device device() const { return parameters_.device(); }
  const ParameterSet& parameters() const { return parameters_; }
  const ModelConfig& sizes() const { return sizes_; }
  /// f32 [layers, heads], for a training step to fill: what the parameters' LogitRows refer to. Absent without
  /// attention.
  const Tensor& logit_peaks() const { return logit_peaks_; }

 protected:
  /// Refuses impossible sizes.
  Model(const ModelConfig& sizes, std::uint64_t seed, Device device)
      : sizes_(sizes), parameters_(Random(seed).fork("weights"), device) {
    std::visit([](const auto& config) { config.validate(); }, sizes);
  }

  virtual Var forward(const Tensor& inputs, const ForwardOptions& options) const = 0;

  ModelConfig sizes_;
  ParameterSet parameters_;
  Tensor logit_peaks_;
};

}  // namespace gyre
