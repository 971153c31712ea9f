#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "core/types.hpp"

namespace gyre {

using Path = std::filesystem::path;

/// An open file. Every failure throws one line with the path and the system's reason.
class File {
 public:
  enum class Mode : std::uint8_t { read, overwrite, append };

  /// A file that cannot be opened for reading is an InputError.
  File(const Path& path, Mode mode);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const Path& path() const { return path_; }
  Index size() const;

  /// Fills `bytes` from that offset. Threads may call this at the same time.
  void read_at(Index offset, std::span<std::byte> bytes) const;
  /// Also reads pipes, which have no size.
  std::string read_to_end() const;

  void write(std::span<const std::byte> bytes) const;
  void write(std::string_view text) const { write(std::as_bytes(std::span(text))); }
  void truncate(Index bytes) const;
  /// Returns once what was written is on the disk.
  void sync() const;

  /// Whether this object got the exclusive lock. It ends with the object, or with the process.
  bool try_lock() const;

 private:
  [[noreturn]] void fail(std::string_view action) const;

  Path path_;
  int descriptor_;
};

/// Replaces a file whole or not at all: bytes go to PATH.partial, which `commit` renames. After a failure or a
/// kill at any moment, PATH holds either what it held before or all of the new bytes.
class AtomicFile : public File {
 public:
  explicit AtomicFile(const Path& path);
  ~AtomicFile();

  void commit();

 private:
  Path destination_;
  bool committed_ = false;
};

std::string read_file(const Path& path);
/// Atomically.
void write_file(const Path& path, std::string_view contents);

}  // namespace gyre
