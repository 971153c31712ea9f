#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/function_ref.hpp"
#include "core/types.hpp"

// GPT-2's byte-pair encoding. A text is cut into words. Each starts as its bytes, and the neighbours that come
// first in a list of merges are joined, again and again, until the list has none.

namespace gyre::lab {

/// A tokenizer as its files give it. They spell each byte as one visible character, such as Ġ for a space.
struct BytePairTables {
  using Entry = std::pair<std::string, std::int32_t>;

  std::vector<Entry> ids;
  std::vector<std::pair<std::string, std::string>> merges;
  /// Plain texts that are one token wherever they stand, such as <|endoftext|>.
  std::vector<Entry> added;

  bool operator==(const BytePairTables&) const = default;
};

inline constexpr const char* end_of_text = "<|endoftext|>";

/// How the tables spell these bytes.
std::string spelled(std::string_view bytes);

class BytePairs {
 public:
  /// Refuses tables that contradict themselves, naming the source.
  BytePairs(BytePairTables tables, std::string_view source);

  const BytePairTables& tables() const { return tables_; }
  /// One more than the largest id.
  Index size() const { return size_; }

  /// A word of n bytes takes n·log n. Refuses a byte that has no token, naming the source.
  void encode(std::string_view text, std::string_view source, FunctionRef<void(std::int32_t)> emit) const;
  /// Nothing for an id that has no token.
  std::string decode(std::int32_t id) const { return bytes_.contains(id) ? bytes_.at(id) : ""; }

 private:
  struct Merge {
    std::int32_t rank, result;
  };

  const BytePairTables::Entry* added_at(std::string_view text) const;
  std::vector<std::int32_t> merged(std::string_view word, std::string_view source) const;

  BytePairTables tables_;
  /// By id. A file's ids may have gaps of any size.
  std::unordered_map<std::int32_t, std::string> bytes_;
  Index size_ = 0;
  std::array<std::int32_t, 256> byte_ids_{};
  /// By the two ids, side by side.
  std::unordered_map<std::uint64_t, Merge> merges_;
  /// By their first byte, longest first.
  std::array<std::vector<BytePairTables::Entry>, 256> added_;
};

}  // namespace gyre::lab
