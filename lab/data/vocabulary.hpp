#pragma once

#include <string>
#include <vector>

#include "lab/data/tokens.hpp"

namespace gyre::lab {

/// `ids` stands for whichever one made a token file: Gyre knows only how many ids it has.
enum class Tokenizer : std::uint8_t { chars, bytes, gpt2, ids };

class BytePairs;

/// Numbers the symbols of a text.
class Vocabulary {
 public:
  /// With `chars`, the distinct characters of the texts in code-point order. With `bytes`, all 256 values.
  Vocabulary(Tokenizer tokenizer, std::initializer_list<std::string_view> texts);
  /// With `gpt2`. A model may have more ids than its tokenizer, and those stand for no text.
  explicit Vocabulary(BytePairs tokenizer, Index least_size = 0);
  /// The one or the other. Without a folder, `gpt2` is the published tokenizer.
  static Vocabulary of_data(Tokenizer tokenizer, std::initializer_list<std::string_view> texts,
                            const std::string& tokenizer_folder);

  Index size() const { return byte_pairs_ ? padded_size_ : std::ssize(symbols_); }
  /// A text from which the first constructor makes this vocabulary again.
  std::string characters() const;
  /// Null unless the tokenizer is `gpt2`.
  const BytePairs* byte_pairs() const { return byte_pairs_.get(); }

  /// In the fewest bytes that the vocabulary allows. Refuses a character that has no id, naming it and the
  /// source.
  Tokens encode(std::string_view text, std::string_view source) const;
  /// The bytes that an id stands for.
  std::string decode(std::int32_t id) const;

 private:
  template <class Id>
  std::vector<Id> encode_as(std::string_view text, std::string_view source) const;

  Tokenizer tokenizer_;
  std::vector<char32_t> symbols_;
  std::shared_ptr<const BytePairs> byte_pairs_;
  Index padded_size_ = 0;
};

}  // namespace gyre::lab
