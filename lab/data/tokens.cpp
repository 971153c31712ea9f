#include "lab/data/tokens.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/token_files.hpp"

namespace gyre::lab {

Tokens::Tokens(Index vocabulary, Index capacity) {
  if (vocabulary > 1 << 8) ids_.emplace<std::vector<std::uint16_t>>();
  if (vocabulary > 1 << 16) ids_.emplace<std::vector<std::int32_t>>();
  std::visit([&](auto& ids) { ids.reserve(capacity); }, ids_);
}

Tokens::Tokens(TokenFiles files)
    : files_(std::make_shared<const TokenFiles>(std::move(files))), count_in_files_(files_->size()) {}

Index Tokens::size() const {
  return files_ ? count_in_files_ : std::visit([](const auto& ids) { return std::ssize(ids); }, ids_);
}

void Tokens::push_back(std::int32_t id) {
  std::visit([&](auto& ids) { ids.push_back(id); }, ids_);
}

Tokens Tokens::slice(Index first, Index count) const {
  require(first >= 0 && first <= size() && count >= 0, "{} ids from {} are no part of {}", count, first,
          size());
  count = std::min(count, size() - first);
  Tokens part;
  if (files_) {
    part.files_ = files_;
    part.first_in_files_ = first_in_files_ + first;
    part.count_in_files_ = count;
  } else {
    std::visit(
        [&](const auto& ids) { part.ids_ = std::vector(ids.begin() + first, ids.begin() + first + count); },
        ids_);
  }
  return part;
}

Tokens Tokens::split_off(Index first) {
  Tokens tail = slice(first, size());
  if (files_) {
    count_in_files_ = first;
  } else {
    std::visit([&](auto& ids) { ids.resize(first); }, ids_);
  }
  return tail;
}

Tensor Tokens::windows(std::span<const Index> starts, Index length, Index shift) const {
  Tensor result = Tensor::empty({std::ssize(starts), length}, DType::i32);
  for (Index i = 0; i < std::ssize(starts); ++i) {
    const Index first = starts[i] + shift;
    require(first >= 0 && first + length <= size(), "a window of {} from {} does not fit in {} tokens", length,
            first, size());
    const std::span window = result.span<std::int32_t>().subspan(i * length, length);
    if (files_) {
      files_->read(first_in_files_ + first, window);
    } else {
      std::visit([&](const auto& ids) { std::copy_n(ids.begin() + first, length, window.begin()); }, ids_);
    }
  }
  return result;
}

Tokens Tokens::first_windows(Index most, Index length) const {
  return slice(0, std::max<Index>(std::min(most, size()) / length, 1) * length + 1);
}

}  // namespace gyre::lab
