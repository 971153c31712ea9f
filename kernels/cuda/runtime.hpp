#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/function_ref.hpp"
#include "core/types.hpp"

// All that the CUDA backend asks of a GPU, in plain C++. The tests link a host twin in its place. Work runs in
// the order in which it is given, and every failure throws Error.

namespace gyre::kernels::cuda {

struct Properties {
  std::string name;
  /// 10·major + minor: 80 for an A100, 90 for an H100. It is that of the code, if that was compiled for an
  /// older card.
  int capability;
  int multiprocessors;
  /// The most dynamic shared memory that one block may ask for.
  int shared_bytes;
};

/// Throws InputError, with what is missing, if there is no GPU that can run this build.
const Properties& properties();

/// One of the backend's kernels, from which the runtime learns what they were compiled for.
const void* any_kernel();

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

struct Launch {
  const void* kernel;
  LaunchShape shape;
  std::vector<std::byte> argument;
  const int* skip;
  /// The earlier launches of its graph that it waits for, each once.
  std::vector<int> after;
};

/// Launches that are queued with one call.
class Graph {
 public:
  explicit Graph(std::span<const Launch> launches);
  /// Captures what `work` queues, through a library too, instead of running it. It cannot be updated.
  explicit Graph(FunctionRef<void()> work);
  ~Graph();

  /// Changes a node's arguments, for the runs from now on.
  void update(Index node, const Launch& launch);
  void run() const;

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

/// The cudaStream_t that all work goes to.
void* native_stream();

/// What `work` queues takes its place in another library's cudaStream_t, and the host waits for neither. If
/// this is the process's first use of a GPU, it chooses which.
void in_stream(int gpu, void* foreign_stream, FunctionRef<void()> work);

/// Aligned to 256 bytes. Null if the GPU has too little left.
void* allocate(Index bytes);
/// Waits for the work queued so far.
void release(void* memory);
Index free_bytes();
Index total_bytes();

/// After the work queued so far. Host memory is done with on return.
void copy_to_gpu(void* target, const void* source, Index bytes);
void copy_to_host(void* target, const void* source, Index bytes);

void synchronize();

}  // namespace gyre::kernels::cuda
