#include "lab/data/vocabulary.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "lab/data/text.hpp"
#include "lab/data/tokenizer_files.hpp"

namespace gyre::lab {
namespace {

constexpr char32_t code_points = 0x110000;

}  // namespace

Vocabulary::Vocabulary(Tokenizer tokenizer, std::initializer_list<std::string_view> texts)
    : tokenizer_(tokenizer) {
  if (tokenizer == Tokenizer::bytes) {
    symbols_.resize(256);
    std::iota(symbols_.begin(), symbols_.end(), 0);
    return;
  }
  std::vector<bool> seen(code_points);
  for (const std::string_view text : texts) {
    for_each_character(text, [&](char32_t character) { seen[character] = true; });
  }
  for (char32_t character = 0; character < code_points; ++character) {
    if (seen[character]) symbols_.push_back(character);
  }
}

Vocabulary::Vocabulary(BytePairs tokenizer, Index least_size)
    : tokenizer_(Tokenizer::gpt2),
      byte_pairs_(std::make_shared<BytePairs>(std::move(tokenizer))),
      padded_size_(std::max(byte_pairs_->size(), least_size)) {}

Vocabulary Vocabulary::of_data(Tokenizer tokenizer, std::initializer_list<std::string_view> texts,
                               const std::string& tokenizer_folder) {
  if (tokenizer != Tokenizer::gpt2) return {tokenizer, texts};
  return Vocabulary(tokenizer_folder.empty() ? published_tokenizer() : read_tokenizer(tokenizer_folder));
}

std::string Vocabulary::characters() const {
  std::string text;
  if (tokenizer_ == Tokenizer::bytes) return text;
  for (const char32_t symbol : symbols_) append_character(text, symbol);
  return text;
}

template <class Id>
std::vector<Id> Vocabulary::encode_as(std::string_view text, std::string_view source) const {
  std::vector<Id> tokens;
  tokens.reserve(text.size() / (byte_pairs_ ? 3 : 1));
  if (byte_pairs_) {
    byte_pairs_->encode(text, source, [&](std::int32_t id) { tokens.push_back(id); });
    return tokens;
  }
  if (tokenizer_ == Tokenizer::bytes) {
    for (const unsigned char byte : text) tokens.push_back(byte);
    return tokens;
  }
  std::vector<std::int32_t> ids(symbols_.empty() ? 0 : symbols_.back() + 1, -1);
  for (std::int32_t id = 0; id < size(); ++id) ids[symbols_[id]] = id;
  for_each_character(text, [&](char32_t character) {
    if (character >= ids.size() || ids[character] < 0) {
      refuse("{} holds {}, which is not in the model's vocabulary", source, describe(character));
    }
    tokens.push_back(ids[character]);
  });
  return tokens;
}

Tokens Vocabulary::encode(std::string_view text, std::string_view source) const {
  if (size() <= 1 << 8) return Tokens(encode_as<std::uint8_t>(text, source));
  if (size() <= 1 << 16) return Tokens(encode_as<std::uint16_t>(text, source));
  return Tokens(encode_as<std::int32_t>(text, source));
}

std::string Vocabulary::decode(std::int32_t id) const {
  if (byte_pairs_) return byte_pairs_->decode(id);
  std::string text;
  if (tokenizer_ == Tokenizer::bytes) {
    text += static_cast<char>(id);
  } else {
    append_character(text, symbols_.at(id));
  }
  return text;
}

}  // namespace gyre::lab
