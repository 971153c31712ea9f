#include "lab/run/pretrained.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "core/error.hpp"
#include "lab/support/json_value.hpp"

namespace gyre::lab {
namespace {

constexpr std::string_view body_prefix = "transformer.";
constexpr const char* head_name = "lm_head.weight";

/// A block's layer under both names, with its sizes in widths. A norm has no inputs.
struct BlockLayer {
  const char *theirs, *ours;
  Index in, out;
};

constexpr std::array<BlockLayer, 6> block_layers{
    {{"ln_1", "norm1", 0, 1},
     {"attn.c_attn", "attn.qkv", 1, 3},
     {"attn.c_proj", "attn.out", 1, 1},
     {"ln_2", "norm2", 0, 1},
     {"mlp.c_fc", "mlp.up", 1, TransformerConfig::mlp_expansion},
     {"mlp.c_proj", "mlp.down", TransformerConfig::mlp_expansion, 1}}};

/// Older files hold each block's causal mask, and the value that it masks with.
bool is_mask(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
}

std::set<Path> weight_files(const Path& folder) {
  const Path whole = folder / "model.safetensors", index = whole.string() + ".index.json";
  if (exists(whole)) return {whole};
  require(exists(index), "{} holds no model.safetensors; Gyre reads no other format", folder.string());
  std::set<Path> shards;
  for (const auto& member : JsonValue::read(index)["weight_map"].members())
    shards.insert(folder / Path(member.second.text()).filename());
  return shards;
}

/// Without the prefix that a model with a head gives its body.
SavedTensors stored_weights(const Path& folder) {
  SavedTensors stored;
  for (const Path& file : weight_files(folder)) {
    for (const auto& [name, tensor] : tensors_of(std::make_shared<safetensors::Reader>(file))) {
      if (is_mask(name)) continue;
      const bool is_new =
          stored.emplace(name.substr(name.starts_with(body_prefix) ? body_prefix.size() : 0), tensor).second;
      require(is_new, "{} holds {} twice", folder.string(), name);
    }
  }
  return stored;
}

/// A tied table may be saved under either name, or under both.
void keep_one_table(SavedTensors& stored) {
  const auto head = stored.extract(head_name);
  if (head.empty()) return;
  const SavedTensor& table = stored.emplace("wte.weight", head.mapped()).first->second;
  require(table.entry == head.mapped().entry ||
              std::ranges::equal(table.read().span(), head.mapped().read().span()),
          "{}: {} differs from wte.weight, though tie_word_embeddings is on", table.file->path().string(),
          head_name);
}

void require_implemented(const JsonValue& file) {
  const JsonValue kind = file["model_type"];
  require(kind.shown() == "gpt2",
          "{} is {}, and Gyre runs only gpt2; inspect and geometry take any safetensors file", kind.place(),
          kind.shown());
  file["activation_function"].require_among(
      "gelu_new|gelu_pytorch_tanh|gelu_fast|gelu_accurate|gelu_python_tanh|gelu|gelu_python");
  file["scale_attn_weights"].require_among("true");
  file["is_causal"].require_among("true");
  for (const char* option : {"scale_attn_by_inverse_layer_idx", "add_cross_attention", "is_encoder_decoder"})
    file[option].require_among("false");
  for (const char* option : {"pruned_heads", "quantization_config", "auto_map"})
    file[option].require_among("{}");
  file["tie_word_embeddings"].require_among("true|false");
}

}  // namespace

TransformerConfig pretrained_config(const Path& folder) {
  const JsonValue file = JsonValue::read(folder / pretrained_config_name);
  require_implemented(file);
  // Each size has a second name, which wins, and GPT-2 124M's value as its default.
  const auto size = [&](const char* name, const char* other_name, Index fallback) {
    const JsonValue value = file[other_name] ? file[other_name] : file[name];
    return value ? value.integer(1, std::numeric_limits<std::int32_t>::max()) : fallback;
  };
  TransformerConfig config = TransformerConfig::gpt2();
  config.vocabulary = size("vocab_size", "vocab_size", config.vocabulary);
  config.layers = size("n_layer", "num_hidden_layers", config.layers);
  config.heads = size("n_head", "num_attention_heads", config.heads);
  config.width = size("n_embd", "hidden_size", config.width);
  config.context = size("n_positions", "max_position_embeddings", config.context);
  file["n_inner"].require_among(std::to_string(TransformerConfig::mlp_expansion * config.width));
  config.tie_head = file["tie_word_embeddings"].shown() != "false";
  if (const std::string name = file["activation_function"].shown(); name == "gelu" || name == "gelu_python")
    config.gelu = GeluForm::exact;
  if (const JsonValue epsilon = file["layer_norm_epsilon"])
    config.norm_epsilon = static_cast<float>(epsilon.number());
  try {
    config.validate();
  } catch (const InputError& fault) {
    refuse("{}: {}", file.place(), fault.what());
  }
  return config;
}

SavedTensors pretrained_weights(const Path& folder, const TransformerConfig& config) {
  SavedTensors stored = stored_weights(folder), weights;
  if (config.tie_head) keep_one_table(stored);
  const auto take = [&](const std::string& theirs, const std::string& ours, const Shape& shape,
                        bool is_transposed = false) {
    const auto found = stored.extract(theirs);
    require(!found.empty(), "{} lacks the weight {}", folder.string(), theirs);
    const SavedTensor& tensor = found.mapped();
    require(tensor.shape() == shape, "{}: {} is {}, but {} implies {}", tensor.file->path().string(), theirs,
            tensor.shape(), pretrained_config_name, shape);
    weights[ours] = {tensor.file, tensor.entry, is_transposed};
  };
  const Index width = config.width;
  const auto take_layer = [&](const std::string& their_block, const std::string& our_block,
                              const BlockLayer& layer) {
    const std::string theirs = their_block + layer.theirs, ours = our_block + layer.ours;
    const Shape outputs{layer.out * width};
    take(theirs + ".weight", ours + ".weight", layer.in > 0 ? Shape{layer.in * width, outputs[0]} : outputs,
         layer.in > 0);
    take(theirs + ".bias", ours + ".bias", outputs);
  };

  take("wte.weight", "embed.weight", {config.vocabulary, width});
  take("wpe.weight", "positions.weight", {config.context, width});
  for (Index block = 0; block < config.layers; ++block) {
    for (const BlockLayer& layer : block_layers)
      take_layer(fmt::format("h.{}.", block), fmt::format("blocks.{}.", block), layer);
  }
  take_layer("", "", {"ln_f", "norm", 0, 1});
  if (!config.tie_head) take(head_name, "head.weight", {config.vocabulary, width});
  if (!stored.empty())
    refuse("{} holds {}, for which the model has no place", folder.string(), stored.begin()->first);
  return weights;
}

// nanoGPT has the same names, and stores out × in.
bool are_pretrained(const SavedTensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& named) {
    const Shape shape = named.second.shape();
    return named.first.ends_with("attn.c_attn.weight") && shape.rank() == 2 && shape[1] > shape[0];
  });
}

std::vector<SavedTensor> matrices_among(const SavedTensors& tensors) {
  const bool is_gpt2 = are_pretrained(tensors);
  std::vector<SavedTensor> matrices;
  for (const auto& named : tensors) {
    const safetensors::Entry& entry = *named.second.entry;
    if (!entry.is_float() || entry.shape.rank() < 2 || entry.shape.elements() == 0 || is_mask(entry.name))
      continue;
    const auto is_named = [&](const BlockLayer& layer) {
      return entry.name.ends_with(std::string(layer.theirs) + ".weight");
    };
    matrices.push_back({named.second.file, &entry,
                        is_gpt2 && entry.shape.rank() == 2 && std::ranges::any_of(block_layers, is_named)});
  }
  return matrices;
}

}  // namespace gyre::lab
