#include "lab/data/token_files.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <fstream>

#include "core/error.hpp"
#include "lab/support/sha256.hpp"

namespace gyre::lab {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are read as they lie");

/// llm.c's: the magic number, the version and the count of tokens, and then zeros.
using Header = std::array<std::int32_t, 256>;

struct Layout {
  std::int32_t magic, version;
  Index id_bytes;
};

/// For GPT-2's ids, and for Llama 3's.
constexpr std::array<Layout, 2> llm_c_layouts{{{20240520, 1, 2}, {20240801, 7, 4}}};

/// Text has no byte below the tab, and the upper byte of each of the commonest ids is one.
bool starts_as_text(const Path& path) {
  std::string start(1 << 16, '\0');
  start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
  return std::ranges::none_of(start, [](unsigned char byte) { return byte < '\t'; });
}

std::vector<Path> files_like(const Path& pattern) {
  std::vector<Path> paths;
  std::error_code no_folder;
  const Path folder = pattern.has_parent_path() ? pattern.parent_path() : Path(".");
  for (const auto& entry : std::filesystem::directory_iterator(folder, no_folder)) {
    const Path name = entry.path().filename();
    if (fnmatch(pattern.filename().c_str(), name.c_str(), FNM_PERIOD) == 0)
      paths.push_back(pattern.parent_path() / name);
  }
  std::ranges::sort(paths);
  return paths;
}

bool has_word(const Path& path, std::string_view word) {
  std::string words = " " + path.stem().string() + " ";
  std::ranges::replace_if(words, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  return words.contains(fmt::format(" {} ", word));
}

}  // namespace

bool names_token_files(const std::string& source) {
  std::error_code missing;
  const auto status = std::filesystem::status(source, missing);
  if (is_directory(status)) return true;
  return source.ends_with(".bin") && (!exists(status) || (is_regular_file(status) && !starts_as_text(source)));
}

TokenPaths::TokenPaths(const std::string& source) {
  const Path path = source;
  if (!is_directory(path)) {
    const bool is_pattern = !exists(path) && path.filename().string().find_first_of("*?[") != std::string::npos;
    training = is_pattern ? files_like(path) : std::vector{path};
    require(!training.empty(), "no file matches {}", source);
    return;
  }
  const std::vector<Path> all = files_like(path / "*.bin");
  require(!all.empty(), "cannot read {}: it is a folder, with no token file (*.bin) in it", source);
  const auto is_training = [](const Path& file) { return has_word(file, "train"); };
  const bool names_training = std::ranges::any_of(all, is_training);
  for (const Path& file : all) {
    const bool is_validation = has_word(file, "val") || has_word(file, "valid") || has_word(file, "validation");
    if (is_training(file) || (!names_training && !is_validation)) {
      training.push_back(file);
    } else if (is_validation) {
      validation.push_back(file);
    }
  }
}

TokenFiles::Shard::Shard(const Path& path, Index first) : file(path), first_token(first) {
  constexpr Index header_size = sizeof(Header);
  Header header{};
  file.read_at(0, std::as_writable_bytes(std::span(header)).first(std::min(header_size, file.size())));
  const std::string name = path.string();
  const auto* layout = std::ranges::find(llm_c_layouts, header[0], &Layout::magic);
  if (layout == llm_c_layouts.end()) {
    // No text's ids start with a version, a count and a kilobyte of zeros, as all of llm.c's files do.
    const bool has_header = file.size() > header_size && header[1] > 0 && header[1] < 256 && header[2] > 0 &&
                            std::all_of(header.begin() + 4, header.end(), [](int word) { return word == 0; });
    require(!has_header, "{}, byte 0: its header's magic number is {}, and that of llm.c's tokens is {} or {}",
            name, header[0], llm_c_layouts[0].magic, llm_c_layouts[1].magic);
    require(file.size() % id_bytes == 0, "{}, byte {}: it ends in the middle of a 16-bit id", name,
            file.size() - 1);
    tokens = file.size() / id_bytes;
    return;
  }
  require(file.size() >= header_size, "{}, byte {}: it ends inside its header of {} bytes", name, file.size(),
          header_size);
  require(header[1] == layout->version, "{}, byte 4: its version is {}, and llm.c's is {}", name, header[1],
          layout->version);
  header_bytes = header_size;
  id_bytes = layout->id_bytes;
  tokens = static_cast<std::uint32_t>(header[2]);
  require(file.size() == header_bytes + tokens * id_bytes,
          "{}, byte 8: its header counts {} tokens, which make a file of {} bytes, but it has {}", name, tokens,
          header_bytes + tokens * id_bytes, file.size());
}

TokenFiles::TokenFiles(const std::vector<Path>& paths, Index vocabulary) : vocabulary_(vocabulary) {
  for (const Path& path : paths) size_ += shards_.emplace_back(path, size_).tokens;
}

void TokenFiles::read(Index first, std::span<std::int32_t> ids) const {
  require(first >= 0 && std::ssize(ids) <= size_ - first, "{} ids from {} do not fit in {}", ids.size(), first,
          size_);
  while (!ids.empty()) {
    const Shard& shard = *std::prev(std::ranges::upper_bound(shards_, first, {}, &Shard::first_token));
    const Index token = first - shard.first_token,
                count = std::min<Index>(std::ssize(ids), shard.tokens - token);
    const Index offset = shard.header_bytes + token * shard.id_bytes;
    std::vector<std::byte> bytes(count * shard.id_bytes);
    shard.file.read_at(offset, bytes);
    for (Index i = 0; i < count; ++i) {
      std::uint32_t id = 0;
      std::memcpy(&id, &bytes[i * shard.id_bytes], shard.id_bytes);
      if (id >= vocabulary_) {
        refuse("{}, byte {}: token {} has the id {}, but the model's vocabulary ends at {}",
               shard.file.path().string(), offset + i * shard.id_bytes, token + i, id, vocabulary_ - 1);
      }
      ids[i] = static_cast<std::int32_t>(id);
    }
    first += count;
    ids = ids.subspan(count);
  }
}

std::string TokenFiles::fingerprint() const {
  constexpr Index stretch = 4096, stretches_in_all = 256;
  std::string hashes;
  for (const Shard& shard : shards_) {
    // Evenly spaced from a file's first id to its last.
    const Index allowed = ceil_div(stretches_in_all * shard.tokens, std::max<Index>(size_, 1));
    const Index stretches = std::min(ceil_div(shard.tokens, stretch), std::max<Index>(allowed, 2));
    std::vector<std::int32_t> ids(std::min(stretch, shard.tokens));
    hashes += fmt::format(" {} ", shard.tokens);
    for (Index i = 0; i < stretches; ++i) {
      read(shard.first_token + (shard.tokens - std::ssize(ids)) * i / std::max<Index>(stretches - 1, 1), ids);
      hashes += sha256({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof ids[0]});
    }
  }
  return sha256(hashes);
}

}  // namespace gyre::lab
