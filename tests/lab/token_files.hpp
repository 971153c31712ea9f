#pragma once

#include <string>
#include <vector>

#include "core/types.hpp"

namespace gyre::test {

template <class Word>
std::string bytes_of(const std::vector<Word>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
}

/// A file as nanoGPT writes it: ids that count up from `first`, and start again at `period`.
inline std::string counting_ids(Index count, Index first = 0, Index period = 40) {
  std::vector<std::uint16_t> ids(count);
  for (Index i = 0; i < count; ++i) ids[i] = (first + i) % period;
  return bytes_of(ids);
}

inline std::string llm_c_header(std::int32_t count, std::int32_t magic = 20240520, std::int32_t version = 1) {
  std::vector<std::int32_t> header{magic, version, count};
  header.resize(256);
  return bytes_of(header);
}

}  // namespace gyre::test
