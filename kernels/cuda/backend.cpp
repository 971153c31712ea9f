#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/queue.hpp"

namespace gyre::kernels::cuda {

const Backend& backend() {
  static constexpr Backend table{
      .name = "cuda",
      .device = Device::cuda,
      .native_bf16 = true,

      .map = map,
      .reduce = reduce,
      .layer_norm = layer_norm,
      .layer_norm_backward = layer_norm_backward,
      .rope = rope,
      .attention = attention,
      .attention_backward = attention_backward,
      .embedding = embedding,
      .embedding_backward = embedding_backward,
      .cross_entropy = cross_entropy,
      .dropout = dropout,
      .adam = adam,
      .queue = &queue,
  };
  properties();
  return table;
}

}  // namespace gyre::kernels::cuda
