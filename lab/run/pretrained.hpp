#pragma once

#include "lab/run/saved_tensors.hpp"
#include "models/config.hpp"

// A GPT-2 in a Hugging Face folder.

namespace gyre::lab {

inline constexpr const char* pretrained_config_name = "config.json";

/// Refuses, by name, an option that would make the model compute something else.
TransformerConfig pretrained_config(const Path& folder);

/// Under Gyre's names. Refuses a missing, surplus or misshapen one, under the file's name for it.
SavedTensors pretrained_weights(const Path& folder, const TransformerConfig& config);

/// Whether a file's tensors have GPT-2's names and lie as Hugging Face has them.
bool are_pretrained(const SavedTensors& tensors);

/// The matrices of floats among any file's tensors. GPT-2's come the right way round, and without its masks.
std::vector<SavedTensor> matrices_among(const SavedTensors& tensors);

}  // namespace gyre::lab
