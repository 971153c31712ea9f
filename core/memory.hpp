#pragma once

#include <cstddef>

#include "core/types.hpp"

namespace gyre {

/// Uninitialised, 64-byte aligned memory from the calling thread's pool. The block that a thread freed last is
/// the one it gets next, so a step that repeats runs in warm memory and asks the system for none.
/// A GPU's blocks come from gpu_pool.
class Block {
 public:
  /// Throws Error, with the size, if the system has no more.
  explicit Block(Index bytes, Device device = Device::cpu);
  /// Another owner's memory, with whatever alignment that gave it.
  Block(std::byte* foreign, Device device) : data_(foreign), size_class_(no_size_class), device_(device) {}
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  Device device() const { return device_; }
  bool is_foreign() const { return size_class_ == no_size_class; }

 private:
  static constexpr int no_size_class = -1;

  void* data_;
  int size_class_;
  Device device_;
};

/// Hands the calling thread's idle blocks and the GPU's back to the system, as after loading a file.
void release_idle_memory();

/// How many blocks all pools have had to ask the system for.
Index system_allocation_count();

}  // namespace gyre
