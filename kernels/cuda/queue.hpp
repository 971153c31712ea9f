#pragma once

#include "core/device.hpp"
#include "kernels/cuda/runtime.hpp"
#include "kernels/flow.hpp"

// All work reaches the GPU through here. Inside as_one_graph, launches are recorded instead of issued. If they
// are the same kernels as last time, the last graph runs again, with new arguments for the nodes whose bytes
// changed. So the code of a step is ordinary code, and runs on every step.

namespace gyre::kernels::cuda {

/// Throws Error inside a parallel loop, whose threads would launch in no fixed order.
void submit(const void* kernel, const LaunchShape& shape, std::span<const std::byte> argument);

extern const Queue queue;

/// Since the program started.
struct Traffic {
  Index single_launches = 0;
  Index graphs_built = 0;
  Index graph_launches = 0;
  Index nodes_updated = 0;
  Index copies_to_host = 0;
  /// Of the last graph built, with the most nodes on one path through it.
  Index nodes = 0, depth = 0;
};

const Traffic& traffic();

/// Copies on the GPU, between ranges that do not overlap; or zeroes, without a source. It is a kernel so that a
/// graph needs no other kind of node.
struct Copy {
  const std::byte* from;
  std::byte* to;
  Index bytes;
};

void copy_on_gpu(const Copy& op);
void check_step(const CheckStep& op);

}  // namespace gyre::kernels::cuda
