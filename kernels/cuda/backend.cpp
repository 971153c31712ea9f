#include "kernels/cuda/cuda.hpp"

namespace gyre::kernels::cuda {

const Backend& backend() {
  static constexpr Backend table{
      .name = "cuda",
      .device = Device::cuda,
      .native_bf16 = true,

      .adam = adam,
  };
  return table;
}

}  // namespace gyre::kernels::cuda
