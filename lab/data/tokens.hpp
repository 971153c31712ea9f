#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "core/tensor.hpp"
#include "lab/data/token_files.hpp"

namespace gyre::lab {

/// A range of ids. Copies and slices share them.
class Tokens {
 public:
  /// In memory, at any of three widths, or left in their files.
  using Ids = std::variant<std::vector<std::uint8_t>, std::vector<std::uint16_t>, std::vector<std::int32_t>,
                           TokenFiles>;

  Tokens() = default;
  explicit Tokens(Ids ids);

  Index size() const { return size_; }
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
  std::shared_ptr<const Ids> ids_;
  Index first_ = 0, size_ = 0;
};

}  // namespace gyre::lab
