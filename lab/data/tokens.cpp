#include "lab/data/tokens.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace gyre::lab {
namespace {

void read_ids(const TokenFiles& files, Index first, std::span<std::int32_t> window) {
  files.read(first, window);
}

template <class Id>
void read_ids(const std::vector<Id>& ids, Index first, std::span<std::int32_t> window) {
  std::copy_n(ids.begin() + first, window.size(), window.begin());
}

}  // namespace

Tokens::Tokens(Ids ids)
    : ids_(std::make_shared<const Ids>(std::move(ids))),
      size_(std::visit([](const auto& all) { return static_cast<Index>(all.size()); }, *ids_)) {}

Tokens Tokens::slice(Index first, Index count) const {
  require(first >= 0 && first <= size() && count >= 0, "{} ids from {} are no part of {}", count, first,
          size());
  Tokens part = *this;
  part.first_ += first;
  part.size_ = std::min(count, size() - first);
  return part;
}

Tokens Tokens::split_off(Index first) {
  Tokens tail = slice(first, size());
  size_ = first;
  return tail;
}

Tensor Tokens::windows(std::span<const Index> starts, Index length, Index shift) const {
  Tensor result = Tensor::empty({std::ssize(starts), length}, DType::i32);
  for (Index i = 0; i < std::ssize(starts); ++i) {
    const Index first = starts[i] + shift;
    require(first >= 0 && first + length <= size(), "a window of {} from {} does not fit in {} tokens", length,
            first, size());
    const std::span window = result.span<std::int32_t>().subspan(i * length, length);
    if (length > 0) std::visit([&](const auto& ids) { read_ids(ids, first_ + first, window); }, *ids_);
  }
  return result;
}

Tokens Tokens::first_windows(Index most, Index length) const {
  return slice(0, std::max<Index>(std::min(most, size()) / length, 1) * length + 1);
}

}  // namespace gyre::lab
