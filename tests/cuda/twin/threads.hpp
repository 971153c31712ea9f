#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "core/function_ref.hpp"
#include "kernels/cuda/runtime.hpp"

// What the twins of PTX instructions are built from. One thread runs at a time, until it has to wait.

namespace gyre::twin {

struct Coordinates {
  unsigned x, y, z;
};

/// Those of the running thread.
struct Place {
  Coordinates thread, block, block_size, grid_size;
  /// The block's position in its cluster.
  int rank;
  int cluster_size;
};
inline Place place;

/// What a kernel's handle points to.
struct Kernel {
  const char* name;
  int max_threads;
  void (*run)(const void* argument, const int* skip);
};

/// Runs a whole grid. Throws Error if a thread fails or none can go on.
void run_grid(const Kernel& kernel, const kernels::cuda::LaunchShape& shape, const void* argument,
              const int* skip);

/// Ends the launch with an Error that names the kernel and the thread.
[[noreturn]] void fail(const char* problem);
inline void check(bool condition, const char* problem) {
  if (!condition) fail(problem);
}

/// Of a block of the running cluster. Its start is aligned to 1024 bytes.
std::span<std::byte> shared_memory(int rank = place.rank);
void check_shared(const void* pointer, std::size_t bytes, std::size_t alignment);

/// An instruction that the 32 threads of a warp, or the 128 of a warpgroup, execute together. Each hands in its
/// operands, and when all have, `execute` runs once on those of all, in order of thread.
using Execute = void (*)(void* const* operands);
void together(const char* instruction, int threads, Execute execute, void* operands);

constexpr int cluster_barrier = 16;
/// One of the block's 16 barriers, or the cluster's. It opens when `threads` have arrived.
void arrive(int barrier, int threads, bool wait = true);

/// Lets other threads run until the condition holds. It is called from any of them, any number of times.
void wait_until(const char* what, FunctionRef<bool()> condition);

/// Each thread has queues of asynchronous work, in groups. Nothing in them happens until it is waited for.
enum class Queue : std::uint8_t { copies, products, bulk_copies };
void defer(Queue queue, std::function<void()> work);
void commit(Queue queue);
/// Does all committed work but the latest `pending` groups.
void complete(Queue queue, int pending);

}  // namespace gyre::twin
