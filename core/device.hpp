#pragma once

#include "core/types.hpp"

// A GPU's memory, as far as core knows it. Work on a GPU is queued in order, by one host thread at a time.

namespace gyre {

struct GpuMemory {
  /// Aligned to 256 bytes; null if the GPU has no more.
  void* (*allocate)(Index bytes);
  /// Waits for the work that may use it.
  void (*release)(void* data);
  Index (*free_bytes)();
  Index (*total_bytes)();
  /// The host's side is done with when this returns, so a copy to the host waits for all queued work.
  void (*copy)(void* to, Device to_device, const void* from, Device from_device, Index bytes);
  void (*zero)(void* data, Index bytes);
};

/// The kernels' library sets this as the program starts. `open` throws InputError if there is no usable GPU.
void provide_gpu_memory(const GpuMemory& (*open)());
const GpuMemory& gpu_memory();

/// Between any two devices.
void copy_bytes(void* to, Device to_device, const void* from, Device from_device, Index bytes);

/// The GPU's blocks. It hands out the oldest idle block of a size, so a step that repeats gets the same
/// addresses, whatever the order in which the last one freed them.
namespace gpu_pool {

/// Throws Error, with the sizes, if the GPU has no more.
void* take(Index bytes);
void give_back(void* data, Index bytes);
void release_idle();
/// How many blocks it has had to ask the GPU for.
Index allocation_count();

/// Says that the work from here on may run beside that of the other branches, which count from 1, so that none
/// is given a block that another has used. Branch 0 follows them all.
void enter_branch(int branch);

}  // namespace gpu_pool
}  // namespace gyre
