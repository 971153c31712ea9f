#include "kernels/cuda/runtime.hpp"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "core/error.hpp"
#include "tests/cuda/twin/threads.hpp"
#include "tests/cuda/twin/twin.hpp"

namespace gyre::twin {
namespace {

Settings& current_settings() {
  static Settings current;
  return current;
}

/// One range of addresses, which the host can touch only while the GPU works on it.
struct Arena {
  static constexpr Index capacity = Index{1} << 32, page = 1 << 21;

  /// Every launch changes the pages' protection twice, which is quick only if they are few.
  Arena() { madvise(start, capacity, MADV_HUGEPAGE); }

  std::byte* const mapped = static_cast<std::byte*>(
      mmap(nullptr, capacity + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::byte* const start = mapped + -reinterpret_cast<std::uintptr_t>(mapped) % page;
  /// The size at each offset.
  std::map<Index, Index> allocations;
  std::mutex mutex;

  Index end() const {
    return allocations.empty() ? 0 : allocations.rbegin()->first + allocations.rbegin()->second;
  }
};

/// Never destroyed: pools release their blocks as late as the end of the program.
Arena& arena() {
  static Arena& only = *new Arena;
  return only;
}

class Access {
 public:
  Access() { protect(PROT_READ | PROT_WRITE); }
  ~Access() { protect(PROT_NONE); }

 private:
  static void protect(int access) { mprotect(arena().start, round_up(arena().end(), Arena::page), access); }
};

void copy(void* target, const void* source, Index bytes, const void* on_gpu) {
  const std::lock_guard lock(arena().mutex);
  const Index offset = static_cast<const std::byte*>(on_gpu) - arena().start;
  const auto next = arena().allocations.upper_bound(offset);
  if (next == arena().allocations.begin() ||
      std::prev(next)->first + std::prev(next)->second < offset + bytes) {
    throw Error("a copy leaves the GPU's allocations");
  }
  const Access access;
  std::memcpy(target, source, bytes);
}

std::vector<kernels::cuda::Launch>* capturing = nullptr;

}  // namespace

void capture(std::vector<kernels::cuda::Launch>& launches, FunctionRef<void()> work) {
  const std::shared_ptr<void> stop(capturing = &launches, [](void*) { capturing = nullptr; });
  work();
}

const Settings& settings() { return current_settings(); }
UseSettings::UseSettings(const Settings& settings) : previous_(std::exchange(current_settings(), settings)) {}
UseSettings::~UseSettings() { current_settings() = previous_; }

}  // namespace gyre::twin

namespace gyre::kernels::cuda {

using twin::arena;

const Properties& properties() { return twin::settings().card; }

void enqueue(const void* kernel, const LaunchShape& shape, std::span<const std::byte> argument,
             const int* skip) {
  const auto& entry = *static_cast<const twin::Kernel*>(kernel);
  const auto within = [&](const char* what, Index value, Index least, Index most, Index step = 1) {
    if (value >= least && value <= most && value % step == 0) return;
    throw Error(fmt::format("a launch cannot have {} {}, in {}", value, what, entry.name));
  };
  within("threads", shape.threads, 1, entry.max_threads, 32);
  within("bytes of shared memory", shape.shared_bytes, 0, properties().shared_bytes);
  within("blocks in a cluster", shape.cluster, 1, properties().capability >= 90 ? 8 : 1);
  within("blocks along x", shape.blocks.x, 1, (Index{1} << 31) - 1, shape.cluster);
  within("blocks along y", shape.blocks.y, 1, 65535);
  within("blocks along z", shape.blocks.z, 1, 65535);
  if (std::vector<Launch>* chain = twin::capturing) {
    const std::vector<int> after(chain->empty() ? 0 : 1, static_cast<int>(chain->size()) - 1);
    return chain->push_back({kernel, shape, {argument.begin(), argument.end()}, skip, after});
  }

  const std::lock_guard lock(arena().mutex);
  const twin::Access access;
  alignas(128) static std::byte parameter_space[max_argument_bytes];
  std::memcpy(parameter_space, argument.data(), argument.size());
  twin::run_grid(entry, shape, parameter_space, skip);
}

void* allocate(Index bytes) {
  const std::lock_guard lock(arena().mutex);
  bytes = round_up(bytes + 1, 256);
  Index offset = 0;
  for (const auto& [start, size] : arena().allocations) {
    if (start - offset >= bytes) break;
    offset = start + size;
  }
  if (bytes > std::min(twin::settings().memory_bytes, twin::Arena::capacity) - offset) return nullptr;
  arena().allocations[offset] = bytes;
  const twin::Access access;
  return std::memset(arena().start + offset, 0xFF, bytes);
}

void release(void* memory) {
  const std::lock_guard lock(arena().mutex);
  arena().allocations.erase(static_cast<std::byte*>(memory) - arena().start);
}

Index total_bytes() { return twin::settings().memory_bytes; }

Index free_bytes() {
  Index bytes = total_bytes();
  for (const auto& allocation : arena().allocations) bytes -= allocation.second;
  return bytes;
}

void copy_to_gpu(void* target, const void* source, Index bytes) { twin::copy(target, source, bytes, target); }
void copy_to_host(void* target, const void* source, Index bytes) { twin::copy(target, source, bytes, source); }

void* native_stream() { return nullptr; }

void in_stream(int /*gpu*/, void* /*foreign_stream*/, FunctionRef<void()> work) { work(); }

void synchronize() {}

}  // namespace gyre::kernels::cuda
