#include "lab/data/byte_pairs.hpp"

#include <unicode/regex.h>

#include <algorithm>
#include <limits>
#include <queue>
#include <set>

#include "core/error.hpp"
#include "lab/data/text.hpp"
#include "lab/support/json.hpp"

namespace gyre::lab {
namespace {

constexpr std::int32_t no_id = -1;

/// A visible Latin-1 byte spells itself, and the other 68 take the characters from U+0100 on.
constexpr std::array<char32_t, 256> spellings = [] {
  std::array<char32_t, 256> table{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < table.size(); ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = is_visible ? byte : spare++;
  }
  return table;
}();

/// The reverse of `spelled`. A token with any other character stands for itself.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  bool is_spelled = true;
  for_each_character(token, [&](char32_t character) {
    const Index byte = std::ranges::find(spellings, character) - spellings.begin();
    is_spelled &= byte < std::ssize(spellings);
    bytes += static_cast<char>(byte);
  });
  return is_spelled ? bytes : token;
}

std::uint64_t key_of(std::int32_t left, std::int32_t right) {
  return (static_cast<std::uint64_t>(left) << 32) + right;
}

/// Cuts texts into contractions, runs of letters, of digits or of other signs with a space before them, and
/// runs of spaces.
class WordCutter {
 public:
  void for_each_word(std::string_view text, FunctionRef<void(std::string_view)> visit) {
    while (!text.empty()) {
      const std::string_view part = first_part(text);
      require(part.size() < std::numeric_limits<std::int32_t>::max(),
              "the tokenizer takes no 2 GB of text without a space");
      const icu::LocalUTextPointer units(utext_openUTF8(nullptr, part.data(), std::ssize(part), &status_));
      matcher_.reset(units.getAlias());
      while (matcher_.find(status_) != 0) {
        const Index start = matcher_.start64(status_);
        visit(part.substr(start, matcher_.end64(status_) - start));
      }
      if (U_FAILURE(status_))
        throw Error(fmt::format("cannot cut a text into words: {}", u_errorName(status_)));
      text.remove_prefix(part.size());
    }
  }

 private:
  /// ICU counts bytes in 32 bits. A word always ends between a visible character and a space.
  static std::string_view first_part(std::string_view text) {
    std::size_t end = 1 << 16;
    while ((end = text.find_first_of(" \n", end)) != std::string_view::npos &&
           (text[end - 1] < '!' || text[end - 1] > '~'))
      ++end;
    return text.substr(0, end);
  }

  UErrorCode status_ = U_ZERO_ERROR;
  /// ICU repeats a set in brackets without a stack, and so any number of times.
  icu::RegexMatcher matcher_{uR"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|[\s]+(?!\S)|[\s]+)",
                             0, status_};
};

}  // namespace

std::string spelled(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) append_character(token, spellings[byte]);
  return token;
}

BytePairs::BytePairs(BytePairTables tables, std::string_view source) : tables_(std::move(tables)) {
  require(!tables_.ids.empty(), "{} has no tokens", source);
  const auto define = [&](const BytePairTables::Entry& entry, const std::string& bytes) {
    const std::int32_t id = entry.second;
    require(id >= 0 && !bytes.empty(), "{}: token {} is empty or negative", source, id);
    size_ = std::max(size_, Index{id} + 1);
    std::string& known = bytes_[id];
    require(known.empty() || known == bytes || known == bytes_of(entry.first),
            "{} gives the id {} to two tokens", source, id);
    known = bytes;
  };
  for (const auto& entry : tables_.ids) define(entry, bytes_of(entry.first));
  // Several of a folder's files may add the same token.
  std::set<BytePairTables::Entry> seen;
  std::erase_if(tables_.added, [&](const auto& entry) { return !seen.insert(entry).second; });
  for (const auto& entry : tables_.added) {
    define(entry, entry.first);
    added_[static_cast<unsigned char>(entry.first.front())].push_back(entry);
  }
  for (auto& entries : added_) {
    std::ranges::stable_sort(entries, std::greater(), [](const auto& entry) { return entry.first.size(); });
  }

  const std::unordered_map<std::string_view, std::int32_t> ids(tables_.ids.begin(), tables_.ids.end());
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const auto found = ids.find(spelled(std::string(1, static_cast<char>(byte))));
    byte_ids_[byte] = found == ids.end() ? no_id : found->second;
  }
  for (std::int32_t rank = 0; rank < std::ssize(tables_.merges); ++rank) {
    const auto id_of = [&](const std::string& token) {
      const auto found = ids.find(token);
      if (found == ids.end())
        refuse("{}: merge {} needs the token {}, which has no id", source, rank + 1, json_string(token));
      return found->second;
    };
    const auto& [left, right] = tables_.merges[rank];
    merges_[key_of(id_of(left), id_of(right))] = {rank, id_of(left + right)};
  }
}

void BytePairs::encode(std::string_view text, std::string_view source,
                       FunctionRef<void(std::int32_t)> emit) const {
  constexpr std::size_t most_known_words = 1 << 18;
  std::unordered_map<std::string_view, std::vector<std::int32_t>> known;
  const auto encode_word = [&](std::string_view word) {
    if (known.size() == most_known_words) known.clear();
    std::vector<std::int32_t>& ids = known[word];
    if (ids.empty()) ids = merged(word, source);
    for (const std::int32_t id : ids) emit(id);
  };
  WordCutter cutter;
  std::size_t start = 0;
  for (std::size_t next = 0; next < text.size();) {
    const BytePairTables::Entry* added = added_at(text.substr(next));
    if (added == nullptr) {
      ++next;
      continue;
    }
    cutter.for_each_word(text.substr(start, next - start), encode_word);
    emit(added->second);
    start = next += added->first.size();
  }
  cutter.for_each_word(text.substr(start), encode_word);
}

const BytePairTables::Entry* BytePairs::added_at(std::string_view text) const {
  for (const auto& entry : added_[static_cast<unsigned char>(text.front())]) {
    if (text.starts_with(entry.first)) return &entry;
  }
  return nullptr;
}

// The tokens form a linked list, and a heap holds the merges between neighbours by rank and then by place. One
// that an earlier merge has spoilt stays there, and is passed over.
std::vector<std::int32_t> BytePairs::merged(std::string_view word, std::string_view source) const {
  const auto length = static_cast<std::int32_t>(word.size());
  std::vector<std::int32_t> ids(length), before(length + 1), after(length);
  for (std::int32_t i = 0; i < length; ++i) {
    const auto byte = static_cast<unsigned char>(word[i]);
    ids[i] = byte_ids_[byte];
    require(ids[i] != no_id, "{} holds the byte 0x{:02X}, which is not in the model's vocabulary", source,
            byte);
    before[i] = i - 1;
    after[i] = i + 1;
  }
  const auto merge_at = [&](std::int32_t place) -> const Merge* {
    if (place < 0 || ids[place] == no_id || after[place] == length) return nullptr;
    const auto found = merges_.find(key_of(ids[place], ids[after[place]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](std::int32_t place) {
    if (const Merge* merge = merge_at(place)) candidates.emplace(merge->rank, place);
  };

  for (std::int32_t place = 0; place < length; ++place) offer(place);
  while (!candidates.empty()) {
    const auto [rank, place] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(place);
    if (merge == nullptr || merge->rank != rank) continue;
    ids[place] = merge->result;
    ids[after[place]] = no_id;
    after[place] = after[after[place]];
    before[after[place]] = place;
    offer(before[place]);
    offer(place);
  }
  std::erase(ids, no_id);
  return ids;
}

}  // namespace gyre::lab
