#pragma once

#include <cstdint>

#include "kernels/cuda/runtime.hpp"

// A GPU on the host: it implements kernels/cuda/runtime.hpp, and runs the real kernel source with one fiber per
// thread. It is as unkind as the hardware may be. Threads run far apart, copies land as late as they can, and
// fresh memory is NaN. What a GPU would fault or hang on throws Error, and the host faults on GPU memory.

namespace gyre::twin {

/// Which block, and which of its warps, runs next.
enum class Order : std::uint8_t {
  ascending,   ///< The first that can, for as long as it can.
  descending,  ///< The last that can, likewise.
  shuffled,    ///< A seeded choice, made again and again.
};

inline const kernels::cuda::Properties a100{"twin A100", 80, 108, 163 * 1024};
inline const kernels::cuda::Properties h100{"twin H100", 90, 132, 227 * 1024};
inline const kernels::cuda::Properties rtx5090{"twin RTX 5090", 120, 170, 99 * 1024};

struct Settings {
  kernels::cuda::Properties card = h100;
  Order order = Order::shuffled;
  std::uint64_t seed = 0;
  Index memory_bytes = Index{1} << 30;
};

const Settings& settings();

/// Changes the settings while it lives.
class UseSettings {
 public:
  explicit UseSettings(const Settings& settings);
  ~UseSettings();
  UseSettings(const UseSettings&) = delete;
  UseSettings& operator=(const UseSettings&) = delete;

 private:
  Settings previous_;
};

/// Collects what `work` queues as a chain, instead of running it.
void capture(std::vector<kernels::cuda::Launch>& launches, FunctionRef<void()> work);

}  // namespace gyre::twin
