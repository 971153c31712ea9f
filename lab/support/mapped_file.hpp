#pragma once

#include <memory>

#include "core/file.hpp"

namespace gyre::lab {

/// A file of any size, mapped for reads at scattered places. It holds no descriptor, and no pages between
/// reads.
class MappedFile {
 public:
  /// Refuses a file that is empty or cannot be read.
  explicit MappedFile(const Path& path);

  const Path& path() const { return path_; }
  Index size() const { return size_; }

  /// Fills `bytes` from that offset. Threads may call this at the same time.
  void read_at(Index offset, std::span<std::byte> bytes) const;

 private:
  Path path_;
  Index size_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace gyre::lab
