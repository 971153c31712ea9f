#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/types.hpp"

// All that the CUDA backend asks of a GPU, in plain C++. The tests link a host twin in its place. Work runs in
// the order in which it is given, and every failure throws Error.

namespace gyre::kernels::cuda {

struct Properties {
  std::string name;
  /// 10·major + minor: 80 for an A100, 90 for an H100.
  int capability;
  int multiprocessors;
  /// The most dynamic shared memory that one block may ask for.
  int shared_bytes;
};

const Properties& properties();

struct Grid {
  Index x = 1, y = 1, z = 1;

  bool operator==(const Grid&) const = default;
};

struct LaunchShape {
  Grid blocks;
  /// In each block, along x.
  int threads;
  int shared_bytes = 0;
  /// Blocks in a cluster, along x.
  int cluster = 1;

  bool operator==(const LaunchShape&) const = default;
};

constexpr std::size_t max_argument_bytes = 32'000;

/// Queues a kernel with its two arguments: a copy of the bytes, and `skip`. See launch.cuh.
void enqueue(const void* kernel, const LaunchShape& shape, std::span<const std::byte> argument,
             const int* skip = nullptr);

/// Aligned to 256 bytes. Null if the GPU has too little left.
void* allocate(Index bytes);
void release(void* memory);

/// Between host and GPU memory in any direction, after the work queued so far. Host memory is done with on
/// return.
void copy(void* target, const void* source, Index bytes);

void synchronize();

}  // namespace gyre::kernels::cuda
