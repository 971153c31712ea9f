#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/queue.hpp"

namespace gyre::kernels::cuda {

const Backend& backend() {
  static constexpr Backend table{
      .name = "cuda",
      .device = Device::cuda,
      .native_bf16 = true,

      .adam = adam,
      .queue = &queue,
  };
  properties();
  return table;
}

}  // namespace gyre::kernels::cuda
