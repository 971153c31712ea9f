#pragma once

#include <string>
#include <vector>

#include "lab/data/tokens.hpp"

namespace gyre::lab {

/// `ids` stands for whichever one made a token file: Gyre knows only how many ids it has.
enum class Tokenizer : std::uint8_t { chars, bytes, ids };

/// Numbers the symbols of a text.
class Vocabulary {
 public:
  /// With `chars`, the distinct characters of the texts in code-point order. With `bytes`, all 256 values.
  Vocabulary(Tokenizer tokenizer, std::initializer_list<std::string_view> texts);

  Index size() const { return std::ssize(symbols_); }
  /// A text from which the constructor makes this vocabulary again.
  std::string characters() const;

  /// Refuses a character that has no id, naming it and the source.
  Tokens encode(std::string_view text, std::string_view source) const;
  /// The bytes that an id stands for.
  std::string decode(std::int32_t id) const;

 private:
  Tokenizer tokenizer_;
  std::vector<char32_t> symbols_;
};

}  // namespace gyre::lab
