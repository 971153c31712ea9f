#pragma once

#include <optional>
#include <vector>

#include "models/parameter_set.hpp"

namespace gyre {

enum class Positions : std::uint8_t { rope, learned };

struct TransformerConfig {
  Index vocabulary = 0;
  Index layers = 4;
  Index heads = 4;
  Index width = 128;
  Index context = 128;
  Positions positions = Positions::rope;
  /// On the embeddings and on each residual branch, in training.
  float dropout = 0;

  /// Refuses impossible sizes, naming the one at fault.
  void validate() const;

  // Estimates that allocate nothing. They are doubles so that no size overflows them.
  double parameter_count() const;
  /// The activations that a token holds at the peak of these passes.
  double bytes_per_token(DType precision, Passes passes) const;
};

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
};

/// A pre-norm causal transformer with a 4× GELU MLP and an untied head.
class Transformer {
 public:
  struct Block {
    Norm norm1;
    Linear qkv, out;
    Norm norm2;
    Linear up, down;
  };

  Transformer(const TransformerConfig& config, std::uint64_t seed, Device device = Device::cpu);

  /// f32 [sequences, positions, vocabulary], for i32 tokens of [sequences, positions]. With RoPE and no cache,
  /// the positions may exceed the context. On the CPU, threads may call this at the same time.
  Var logits(const Tensor& tokens, const ForwardOptions& options = {}) const;

  /// An empty cache with room for the context.
  std::vector<KeyValueCache> new_cache(Index sequences, DType precision) const;

  const TransformerConfig& config() const { return config_; }
  Device device() const { return parameters_.device(); }
  const ParameterSet& parameters() const { return parameters_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  /// f32 [layers, heads], for a training step to fill: what the parameters' LogitRows refer to.
  const Tensor& logit_peaks() const { return logit_peaks_; }

 private:
  Var embed(const Tensor& tokens, Index first_position) const;

  TransformerConfig config_;
  ParameterSet parameters_;
  Var token_table_, position_table_;
  Tensor rope_table_, logit_peaks_;
  std::vector<Block> blocks_;
  Norm norm_;
  Linear head_;
};

}  // namespace gyre
