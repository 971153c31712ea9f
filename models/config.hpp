#pragma once

#include <variant>

#include "autograd/ops.hpp"
#include "autograd/packed_weights.hpp"

// The sizes of each model, and what follows from them before anything is allocated. Those estimates are
// doubles, so that no size overflows them.

namespace gyre {

enum class Positions : std::uint8_t { rope, learned };
enum class AttentionKind : std::uint8_t { plain, latent };

/// Of multi-head latent attention.
struct LatentSizes {
  Index query_rank = 0, key_value_rank = 0;
  /// The part of a head that RoPE turns, besides its width/heads of content.
  Index rotary = 0;
};

struct TransformerConfig {
  static constexpr Index mlp_expansion = 4;

  Index vocabulary = 0;
  Index layers = 4;
  Index heads = 4;
  Index width = 128;
  Index context = 128;
  Positions positions = Positions::rope;
  /// On the embeddings and on each residual branch, in training.
  float dropout = 0;
  AttentionKind attention = AttentionKind::plain;
  /// Those left at 0 follow the width.
  LatentSizes latent;
  bool qk_norm = false;
  /// With more than one, each MLP is a mixture of them, and a token goes to the active number.
  Index experts = 1, active_experts = 2;
  /// The weight of the term that evens out the experts' loads.
  float balance = 0.01F;
  /// The head's weight is the embedding table.
  bool tie_head = false;
  bool head_bias = true;
  GeluForm gelu = GeluForm::exact;
  /// What each LayerNorm adds to the variance.
  float norm_epsilon = 1e-5F;

  /// GPT-2 124M.
  static TransformerConfig gpt2();

  /// Refuses impossible sizes and combinations, naming the one at fault.
  void validate() const;

  /// By default width/2, width/4, and half a head.
  LatentSizes latent_sizes() const;
  /// Of q and k in one head.
  Index head_size() const;
  /// How many experts there are for each one that a token uses.
  Index sparsity() const { return experts > 1 ? experts / active_experts : 1; }

  double parameter_count() const;
  /// The activations that a token holds at the peak of these passes.
  double bytes_per_token(DType precision, Passes passes) const;
};

struct ClassifierConfig {
  Index features = 0, classes = 0;
  /// Linear ones, with the head.
  Index layers = 6;
  Index width = 128;
  /// The width in the middle. At 0 it is width/4.
  Index bottleneck = 0;

  void validate() const;

  Index bottleneck_width() const { return bottleneck > 0 ? bottleneck : ceil_div(width, 4); }
  /// What a layer reads, counted from 0; past the last layer, the classes.
  Index width_before(Index layer) const;

  double parameter_count() const;
  /// An example counts as one token.
  double bytes_per_token(DType precision, Passes passes) const;
};

using ModelConfig = std::variant<TransformerConfig, ClassifierConfig>;

double parameter_count(const ModelConfig& config);
double bytes_per_token(const ModelConfig& config, DType precision, Passes passes);

}  // namespace gyre
