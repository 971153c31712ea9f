#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"

namespace gyre::kernels::cuda {
namespace {

constexpr int threads = 256;
using Piece = Pack<std::uint32_t, 4>;

/// A thread takes one piece: whole if it can, and otherwise byte by byte.
__device__ void copy_kernel(const Copy& op) {
  const Index first = (Index{blockIdx.x} * threads + thread_index()) * Index{sizeof(Piece)};
  const Index last = std::min<Index>(first + sizeof(Piece), op.bytes);
  const auto addresses = reinterpret_cast<std::uintptr_t>(op.from) | reinterpret_cast<std::uintptr_t>(op.to);
  if (addresses % sizeof(Piece) == 0 && last - first == sizeof(Piece)) {
    aligned<Piece>(op.to + first) = op.from != nullptr ? aligned<Piece>(op.from + first) : Piece{};
    return;
  }
  for (Index i = first; i < last; ++i) op.to[i] = op.from != nullptr ? op.from[i] : std::byte{0};
}

}  // namespace

void copy_on_gpu(const Copy& op) {
  launch<copy_kernel, threads>({{ceil_div(op.bytes, threads * sizeof(Piece))}, threads}, op);
}

const void* any_kernel() { return handle_of<entry<copy_kernel, threads, 1, Copy>, Copy, threads>(); }

}  // namespace gyre::kernels::cuda
