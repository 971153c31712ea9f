#pragma once

#include <vector>

#include "core/function_ref.hpp"
#include "lab/run/checkpoint.hpp"

namespace gyre::lab {

struct SampleOptions {
  Index tokens = 200;
  /// 0 always takes the likeliest token.
  double temperature = 0.8;
  /// Draws only from this many of the likeliest tokens; 0 for all.
  Index top_k = 0;
  Index seed = 7;
  DType precision = DType::f32;
};

std::vector<std::int32_t> ids_of(const Tokens& tokens);

/// A prompt's ids, read as the run read its text, but with nothing dropped: a character that the vocabulary
/// lacks is refused. An empty prompt stands for the start of a document, or else of a line.
std::vector<std::int32_t> encode_prompt(std::string_view prompt, const SavedModel& model);

/// The token whose share of softmax(logits/temperature) holds `draw`, which is in [0, 1).
std::int32_t choose_token(std::span<const float> logits, const SampleOptions& options, double draw);

/// Continues a prompt, passing on each new id. Once the cache holds a whole context, it starts again from the
/// latest half of that, so a token costs the same however long the text is.
void generate(const Transformer& model, std::vector<std::int32_t> prompt, const SampleOptions& options,
              FunctionRef<void(std::int32_t)> emit);

}  // namespace gyre::lab
