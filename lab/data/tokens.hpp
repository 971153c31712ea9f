#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "core/tensor.hpp"

namespace gyre::lab {

class TokenFiles;

/// Ids: in memory, each in the fewest bytes that the vocabulary allows, or left in their files.
class Tokens {
 public:
  Tokens() = default;
  Tokens(Index vocabulary, Index capacity);
  explicit Tokens(TokenFiles files);

  Index size() const;
  /// For ids in memory.
  void push_back(std::int32_t id);
  /// The ids from `first` on: `count` of them, or as many as there are.
  Tokens slice(Index first, Index count) const;
  /// Removes the ids from `first` on, and returns them.
  Tokens split_off(Index first);

  /// i32 [starts, length]: the ids from each start + shift on.
  Tensor windows(std::span<const Index> starts, Index length, Index shift = 0) const;
  /// How many non-overlapping windows of that length have a target for every position.
  Index whole_windows(Index length) const { return size() == 0 ? 0 : (size() - 1) / length; }
  /// The first such windows, up to `most` targets but at least one window.
  Tokens first_windows(Index most, Index length) const;

 private:
  std::variant<std::vector<std::uint8_t>, std::vector<std::uint16_t>, std::vector<std::int32_t>> ids_;
  /// In place of the above, a range of these.
  std::shared_ptr<const TokenFiles> files_;
  Index first_in_files_ = 0, count_in_files_ = 0;
};

}  // namespace gyre::lab
