#pragma once

#include "models/attention.hpp"
#include "models/model.hpp"

namespace gyre {

/// A pre-norm causal transformer with 4× GELU MLPs, from i32 tokens of [sequences, positions] to [sequences,
/// positions, vocabulary]. With RoPE and no cache, the positions may exceed the context.
class Transformer final : public Model {
 public:
  struct Block {
    Norm norm1;
    std::variant<PlainAttention, LatentAttention> attention;
    Norm norm2;
    std::variant<Expert, Mixture> mlp;
  };

  Transformer(const TransformerConfig& config, Seed seed, Device device = Device::cpu);

  /// An empty cache with room for the context.
  std::vector<KeyValueCache> new_cache(Index sequences, DType precision) const;

  const TransformerConfig& config() const { return std::get<TransformerConfig>(sizes_); }
  const std::vector<Block>& blocks() const { return blocks_; }
  const Norm& last_norm() const { return norm_; }

 private:
  Norm add_norm(const std::string& name);
  Block add_block(Index layer);
  Tensor new_rope_table(Index positions) const;
  Var embed(const Tensor& tokens, Index first_position) const;
  Var forward(const Tensor& tokens, const ForwardOptions& options) const override;
  Linear head_of_pass() const override;

  Var token_table_, position_table_;
  Tensor rope_table_;
  std::vector<Block> blocks_;
  Norm norm_;
};

}  // namespace gyre
