#include "core/device.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "core/error.hpp"

namespace gyre {
namespace {

const GpuMemory& (*open_gpu_memory)() = nullptr;

struct Pool {
  struct Entry {
    void* data;
    bool is_idle;
    /// The branch that took it last, and so the only one that may take it again; 0 for any.
    int branch;
  };
  static constexpr int no_branch = -1;

  std::recursive_mutex mutex;
  std::map<Index, std::vector<Entry>> by_size;
  int branch = 0;
  Index held_bytes = 0;
  Index allocations = 0;
};

/// Never destroyed, since a static tensor may outlive it.
Pool& the_pool() {
  static Pool* const pool = new Pool;
  return *pool;
}

}  // namespace

void provide_gpu_memory(const GpuMemory& (*open)()) { open_gpu_memory = open; }

const GpuMemory& gpu_memory() {
  require(open_gpu_memory != nullptr, "device cuda is not available: this program has no CUDA kernels");
  return open_gpu_memory();
}

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, Index bytes) {
  if (bytes == 0) return;
  if (to_device == Device::cpu && from_device == Device::cpu) {
    std::memmove(to, from, bytes);
  } else {
    gpu_memory().copy(to, to_device, from, from_device, bytes);
  }
}

namespace gpu_pool {

void* take(Index bytes) {
  Pool& pool = the_pool();
  const std::scoped_lock lock(pool.mutex);
  std::vector<Pool::Entry>& entries = pool.by_size[bytes];
  for (Pool::Entry& entry : entries) {
    if (!entry.is_idle || (entry.branch != 0 && entry.branch != pool.branch)) continue;
    entry = {entry.data, false, pool.branch};
    return entry.data;
  }

  const GpuMemory& memory = gpu_memory();
  void* data = memory.allocate(bytes);
  if (data == nullptr) {
    release_idle();
    data = memory.allocate(bytes);
  }
  if (data == nullptr) {
    throw Error(fmt::format("out of GPU memory: needed {} bytes on top of the {} in use, but only {} are free",
                            bytes, pool.held_bytes, memory.free_bytes()));
  }
  entries.push_back({data, false, pool.branch});
  pool.held_bytes += bytes;
  ++pool.allocations;
  return data;
}

void give_back(void* data, Index bytes) {
  Pool& pool = the_pool();
  const std::scoped_lock lock(pool.mutex);
  Pool::Entry& entry = *std::ranges::find(pool.by_size[bytes], data, &Pool::Entry::data);
  // Any branch may have read a block that is older than they are.
  entry = {data, true, entry.branch == pool.branch ? pool.branch : Pool::no_branch};
}

void release_idle() {
  Pool& pool = the_pool();
  const std::scoped_lock lock(pool.mutex);
  for (auto& [bytes, entries] : pool.by_size) {
    for (auto entry = entries.end(); entry != entries.begin();) {
      if (!(--entry)->is_idle) continue;
      gpu_memory().release(entry->data);
      entry = entries.erase(entry);
      pool.held_bytes -= bytes;
    }
  }
}

Index allocation_count() {
  const std::scoped_lock lock(the_pool().mutex);
  return the_pool().allocations;
}

void enter_branch(int branch) {
  Pool& pool = the_pool();
  const std::scoped_lock lock(pool.mutex);
  pool.branch = branch;
  if (branch != 0) return;
  for (auto& sized : pool.by_size) {
    for (Pool::Entry& entry : sized.second) entry.branch = 0;
  }
}

}  // namespace gpu_pool
}  // namespace gyre
