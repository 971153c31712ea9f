#include "core/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "core/error.hpp"

namespace gyre {
namespace {

int flags_of(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY;
  return O_WRONLY | O_CREAT | (mode == File::Mode::append ? O_APPEND : O_TRUNC);
}

Path partial_path(const Path& path) {
  // Renaming onto a device or a pipe would remove it.
  require(!exists(path) || is_regular_file(path), "cannot write {}: it is not a regular file", path.string());
  const Path folder = absolute(path).parent_path();
  require(is_directory(folder), "cannot write {}: there is no folder {}", path.string(), folder.string());
  return path.string() + ".partial";
}

}  // namespace

File::File(const Path& path, Mode mode)
    : path_(path), descriptor_(open(path.c_str(), flags_of(mode) | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  require(mode != Mode::read, "cannot read {}: {}", path.string(), std::strerror(errno));
  fail("write");
}

File::~File() { close(descriptor_); }

Index File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("read");
  require(!S_ISDIR(status.st_mode), "cannot read {}: it is a folder", path_.string());
  return status.st_size;
}

void File::read_at(Index offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const Index got = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (got < 0) fail("read");
    require(got > 0, "cannot read {}: it ends at byte {}", path_.string(), offset);
    bytes = bytes.subspan(got);
    offset += got;
  }
}

std::string File::read_to_end() const {
  std::string contents;
  contents.reserve(size());
  std::array<char, 1 << 16> chunk;
  while (const Index got = read(descriptor_, chunk.data(), chunk.size())) {
    if (got < 0) fail("read");
    contents.append(chunk.data(), got);
  }
  return contents;
}

void File::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const Index written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) fail("write");
    bytes = bytes.subspan(written);
  }
}

void File::truncate(Index bytes) const {
  if (ftruncate(descriptor_, bytes) != 0) fail("write");
}

void File::sync() const {
  if (fsync(descriptor_) != 0) fail("write");
}

bool File::try_lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail("lock");
  return false;
}

void File::fail(std::string_view action) const {
  throw Error(fmt::format("cannot {} {}: {}", action, path_.string(), std::strerror(errno)));
}

AtomicFile::AtomicFile(const Path& path) : File(partial_path(path), Mode::overwrite), destination_(path) {}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(path().c_str());
}

void AtomicFile::commit() {
  sync();
  std::filesystem::rename(path(), destination_);
  committed_ = true;
}

std::string read_file(const Path& path) { return File(path, File::Mode::read).read_to_end(); }

void write_file(const Path& path, std::string_view contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace gyre
