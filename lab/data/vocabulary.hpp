#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/tensor.hpp"

namespace gyre::lab {

enum class Tokenizer : std::uint8_t { chars, bytes };

/// Ids, each in the fewest bytes that the vocabulary allows.
class Tokens {
 public:
  Tokens() = default;
  Tokens(Index vocabulary, Index capacity);

  Index size() const;
  void push_back(std::int32_t id);
  /// Removes the ids from `first` on, and returns them.
  Tokens split_off(Index first);

  /// i32 [starts, length]: the ids from each start + shift on.
  Tensor windows(std::span<const Index> starts, Index length, Index shift = 0) const;
  /// How many non-overlapping windows of that length have a target for every position.
  Index whole_windows(Index length) const { return size() == 0 ? 0 : (size() - 1) / length; }

 private:
  std::variant<std::vector<std::uint8_t>, std::vector<std::uint16_t>, std::vector<std::int32_t>> ids_;
};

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
