#include "core/memory.hpp"

#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "core/device.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

constexpr Index alignment = 64;

// Sizes are (8…15) × 2ⁿ cache lines, so a block wastes under an eighth and near sizes share blocks.
constexpr int classes_per_doubling = 8;
constexpr int size_classes = 56 * classes_per_doubling;

int size_class_of(Index bytes) {
  const Index lines = std::max<Index>(ceil_div(bytes, alignment), classes_per_doubling);
  const int doublings = std::bit_width(static_cast<std::uint64_t>(lines)) - 4;
  return (doublings - 1) * classes_per_doubling + static_cast<int>(ceil_div(lines, Index{1} << doublings));
}

Index bytes_of(int size_class) {
  return (classes_per_doubling + size_class % classes_per_doubling) * alignment
         << (size_class / classes_per_doubling);
}

/// A large block asks for huge pages, which take fewer faults and fewer entries of the TLB.
void* allocate(Index bytes) {
  constexpr Index huge_page = 2 << 20;
  void* data = nullptr;
  if (posix_memalign(&data, bytes >= huge_page ? huge_page : alignment, bytes) != 0) return nullptr;
  if (bytes >= huge_page) madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return data;
}

/// Under AddressSanitizer, makes a fault of touching a block past these bytes, although the pool owns the rest.
void allow_only([[maybe_unused]] void* block, [[maybe_unused]] Index bytes, [[maybe_unused]] int size_class) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block, bytes_of(size_class));
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
#endif
}

/// An idle block holds the link to the next one of its size.
struct IdleBlock {
  IdleBlock* next;
};

thread_local std::array<IdleBlock*, size_classes> idle_blocks{};
thread_local bool thread_is_ending = false;
std::atomic<Index> system_allocations = 0;

void release_idle_blocks() {
  for (IdleBlock*& idle : idle_blocks) {
    while (idle != nullptr) std::free(std::exchange(idle, idle->next));
  }
}

struct ReleaseAtThreadEnd {
  ~ReleaseAtThreadEnd() {
    release_idle_blocks();
    thread_is_ending = true;
  }
};

}  // namespace

Block::Block(Index bytes, Device device) : size_class_(size_class_of(bytes)), device_(device) {
  if (device == Device::cuda) {
    data_ = gpu_pool::take(bytes_of(size_class_));
    return;
  }
  if (IdleBlock*& idle = idle_blocks[size_class_]; idle != nullptr) {
    data_ = std::exchange(idle, idle->next);
  } else {
    data_ = allocate(bytes_of(size_class_));
    if (data_ == nullptr) throw Error(fmt::format("out of memory: could not get another {} bytes", bytes));
    ++system_allocations;
  }
  allow_only(data_, bytes, size_class_);
}

Block::~Block() {
  if (is_foreign()) return;
  if (device_ == Device::cuda) {
    gpu_pool::give_back(data_, bytes_of(size_class_));
    return;
  }
  if (thread_is_ending) {
    std::free(data_);
    return;
  }
  thread_local const ReleaseAtThreadEnd release;
  allow_only(data_, sizeof(IdleBlock), size_class_);
  idle_blocks[size_class_] = new (data_) IdleBlock{idle_blocks[size_class_]};
}

void release_idle_memory() {
  release_idle_blocks();
  gpu_pool::release_idle();
}

Index system_allocation_count() { return system_allocations + gpu_pool::allocation_count(); }

}  // namespace gyre
