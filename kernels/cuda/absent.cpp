#include "core/error.hpp"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/runtime.hpp"

// Stands for the whole CUDA backend in a build without it.

namespace gyre::kernels::cuda {
namespace {

[[noreturn]] void refuse_cuda() {
  refuse(
      "device cuda is not available: this Gyre was built without CUDA; build it afresh where nvcc and the GPU "
      "are present, or with -DGYRE_CUDA_ALL=ON");
}

}  // namespace

const Backend& backend() { refuse_cuda(); }
const GpuMemory& memory() { refuse_cuda(); }
const Properties& properties() { refuse_cuda(); }
void in_stream(int /*gpu*/, void* /*foreign_stream*/, FunctionRef<void()> /*work*/) { refuse_cuda(); }

}  // namespace gyre::kernels::cuda
