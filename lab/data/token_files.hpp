#pragma once

#include <string>
#include <vector>

#include "lab/support/mapped_file.hpp"

// Files of token ids, as nanoGPT and llm.c write them. A source is a file named *.bin, a pattern for such
// files' names, or a folder of them.

namespace gyre::lab {

/// False for a text that merely has such a name.
bool names_token_files(const std::string& source);

/// A source's files, in the order of their names.
struct TokenPaths {
  /// Refuses a source that has none.
  explicit TokenPaths(const std::string& source);

  /// Only a folder has both kinds, which the words `train` and `val` in their names tell apart.
  std::vector<Path> training, validation;

  /// The validation files if there are any, and otherwise the rest.
  const std::vector<Path>& to_evaluate() const { return validation.empty() ? training : validation; }
};

/// The ids of some files, one file after another. Opening takes no time in proportion to their size.
class TokenFiles {
 public:
  /// Refuses a file whose size or header is wrong.
  TokenFiles(const std::vector<Path>& paths, Index vocabulary);

  Index size() const { return size_; }
  /// Refuses an id past the vocabulary, naming its file and offset. Threads may call this at the same time.
  void read(Index first, std::span<std::int32_t> ids) const;
  /// A SHA-256 of each file's length and of a million ids from all over them, or of all if they are fewer.
  std::string fingerprint() const;

 private:
  struct Shard {
    Shard(const Path& path, Index first);

    MappedFile file;
    Index first_token, tokens = 0;
    Index header_bytes = 0, id_bytes = 2;
  };

  std::vector<Shard> shards_;
  Index vocabulary_, size_ = 0;
};

}  // namespace gyre::lab
