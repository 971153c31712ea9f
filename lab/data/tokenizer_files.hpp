#pragma once

#include "core/file.hpp"
#include "lab/data/byte_pairs.hpp"

// GPT-2's tokenizer as Hugging Face saves it. An option that would change the ids is refused by name.

namespace gyre::lab {

/// Whether a folder has any of the files below.
bool holds_tokenizer(const Path& folder);
/// From tokenizer.json, or else from vocab.json and merges.txt; and the tokens that other files add.
BytePairs read_tokenizer(const Path& folder);
/// GPT-2's own, from the data folder, where it is first downloaded if missing.
BytePairs published_tokenizer();

/// As the text of a tokenizer.json, and back.
std::string format_tokenizer(const BytePairs& tokenizer);
BytePairs parse_tokenizer(std::string_view json, const std::string& source);

}  // namespace gyre::lab
