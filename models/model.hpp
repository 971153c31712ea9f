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

/// Of a model's first weights. With none its matrices are left unset, for saved ones to fill.
using Seed = std::optional<std::uint64_t>;

/// What training asks of a model: features, and a linear head on them. On the CPU, threads may run it at the
/// same time.
class Model {
 public:
  virtual ~Model() = default;

  /// What the head reads, in the options' precision. Here and below, the inputs may be on the host.
  Var features(const Tensor& inputs, const ForwardOptions& options = {}) const {
    return forward(inputs, options);
  }
  /// f32, with the classes as the last axis.
  Var logits(const Tensor& inputs, const ForwardOptions& options = {}) const {
    const Linear head = head_of_pass();
    return linear(forward(inputs, options), head, {.dtype = DType::f32});
  }
  /// Their cross_entropy, in less memory.
  Var loss(const Tensor& inputs, const Tensor& targets, const ForwardOptions& options,
           const CrossEntropyOptions& weighing) const {
    const Linear head = head_of_pass();
    return linear_cross_entropy(forward(inputs, options), head, targets, weighing);
  }

  Device device() const { return parameters_.device(); }
  const ParameterSet& parameters() const { return parameters_; }
  const ModelConfig& sizes() const { return sizes_; }
  const Linear& head() const { return head_; }
  /// f32 [layers, heads], for a training step to fill: what the parameters' LogitRows refer to. Absent without
  /// attention.
  const Tensor& logit_peaks() const { return logit_peaks_; }

 protected:
  /// Refuses impossible sizes.
  Model(const ModelConfig& sizes, Seed seed, Device device)
      : sizes_(sizes), parameters_(seed ? std::optional(Random(*seed).fork("weights")) : std::nullopt, device) {
    std::visit([](const auto& config) { config.validate(); }, sizes);
  }

  /// The features.
  virtual Var forward(const Tensor& inputs, const ForwardOptions& options) const = 0;
  /// The head, as a pass takes it before its features.
  virtual Linear head_of_pass() const { return head_; }

  ModelConfig sizes_;
  ParameterSet parameters_;
  Linear head_;
  Tensor logit_peaks_;
};

}  // namespace gyre
