#pragma once

#include <string_view>
#include <vector>

#include "core/tensor.hpp"
#include "kernels/fused_step.hpp"
#include "kernels/kernels.hpp"

namespace gyre::kernels {

struct Queue;

/// One implementation of every kernel. This table is the seam between devices: code above it never knows which
/// one it runs on.
struct Backend {
  const char* name;
  Device device;
  /// Whether the hardware multiplies bf16. Without that, bf16 gives the same results and no speed.
  bool native_bf16;

  void (*gemm)(const Gemm&);
  Index (*packed_bytes)(const View& b, DType precision);
  void (*pack_right)(const PackRight&);
  void (*map)(const Map&);
  void (*reduce)(const Reduce&);
  void (*layer_norm)(const LayerNorm&);
  void (*layer_norm_backward)(const LayerNormBackward&);
  void (*rope)(const Rope&);
  void (*attention)(const Attention&);
  void (*attention_backward)(const AttentionBackward&);
  void (*embedding)(const Embedding&);
  void (*embedding_backward)(const EmbeddingBackward&);
  void (*cross_entropy)(const CrossEntropy&);
  void (*dropout)(const Dropout&);
  void (*uniform)(const Uniform&);
  void (*gram_schmidt)(const GramSchmidt&);
  void (*top_choices)(const TopChoices&);
  void (*adam)(const Adam&);
  void (*newton_schulz)(const NewtonSchulz&);
  /// A list, so that a GPU can take all of a model's matrices at once. None may overlap another.
  void (*cap)(std::span<const Cap>);
  /// Runs products on the calling thread's registers alone and returns their FLOPs. Timed, that is the ceiling.
  double (*spin_multipliers)(DType precision);
  /// Null if kernels run as they are called. See flow.hpp.
  const Queue* queue = nullptr;
  /// Whether it takes an optimizer's step in one piece, and the kernel for a list of those. Both may be null.
  bool (*fuses)(const FusedStep&) = nullptr;
  void (*fused_steps)(std::span<const FusedStep>) = nullptr;

  bool multiplies(DType precision) const { return precision != DType::i8 || device == Device::cpu; }
};

/// Plain loops in double precision: the oracle for all the others.
const Backend& reference_backend();

/// The instruction sets that this binary has and this CPU runs, slowest first.
std::vector<const Backend*> cpu_backends();

/// The backend in use on a device. For the CPU that is the fastest one, unless GYRE_ISA names another.
const Backend& on(Device device);
inline const Backend& on(const Tensor& tensor) { return on(tensor.device()); }

/// Puts a backend in use on its device, for all threads, while this object lives.
class UseBackend {
 public:
  explicit UseBackend(const Backend& backend);
  ~UseBackend();
  UseBackend(const UseBackend&) = delete;
  UseBackend& operator=(const UseBackend&) = delete;

 private:
  Device device_;
  const Backend* previous_;
};

}  // namespace gyre::kernels
