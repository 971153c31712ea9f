#include "lab/support/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.hpp"

namespace gyre::lab {

MappedFile::MappedFile(const Path& path) : path_(path), size_(File(path, File::Mode::read).size()) {
  require(size_ > 0, "{} is empty", path.string());
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* const start = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0);
  const int fault = errno;
  close(descriptor);
  require(start != MAP_FAILED, "cannot map {} into memory: {}", path.string(), std::strerror(fault));
  madvise(start, size_, MADV_RANDOM);
  data_.reset(static_cast<std::byte*>(start), [bytes = size_](std::byte* data) { munmap(data, bytes); });
}

void MappedFile::read_at(Index offset, std::span<std::byte> bytes) const {
  const Index end = offset + std::ssize(bytes);
  require(offset >= 0 && end <= size_, "cannot read {}: it ends at byte {}", path_.string(), size_);
  const auto advise = [&](int advice, Index grain) {
    const Index first = offset / grain * grain;
    return madvise(data_.get() + first, std::min(round_up(end, grain), size_) - first, advice);
  };
  // To touch a page that the file has lost would end the process with SIGBUS. Linux 5.14 and later can be
  // asked.
  const bool is_lost = advise(MADV_POPULATE_READ, sysconf(_SC_PAGESIZE)) != 0 && errno == EFAULT;
  require(!is_lost, "cannot read {} at byte {}: it was cut short while in use, or its disk failed",
          path_.string(), offset);
  std::memcpy(bytes.data(), data_.get() + offset, bytes.size());
  // These pages, and the neighbours that came with them, stay in the system's cache. Left mapped, they would
  // count as this process's memory, which a scheduler limits.
  advise(MADV_DONTNEED, Index{2} << 20);
}

}  // namespace gyre::lab
