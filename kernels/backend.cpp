#include "kernels/backend.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <string>

#include "core/error.hpp"
#include "kernels/cuda/cuda.hpp"

namespace gyre::kernels {
namespace {

// Here, because every program that calls a kernel links this file.
[[maybe_unused]] const bool gpu_memory_is_provided = (provide_gpu_memory(cuda::memory), true);

std::atomic<const Backend*>& overriding_backend(Device device) {
  static std::array<std::atomic<const Backend*>, 2> by_device{};
  return by_device[static_cast<int>(device)];
}

const Backend& choose_cpu_backend() {
  const std::vector<const Backend*> backends = cpu_backends();
  const char* forced = std::getenv("GYRE_ISA");
  if (forced == nullptr || *forced == '\0') return *backends.back();
  std::string names;
  for (const Backend* backend : backends) {
    if (std::string_view(forced) == backend->name) return *backend;
    names += (names.empty() ? "" : ", ") + std::string(backend->name);
  }
  refuse("GYRE_ISA={} is not an instruction set that this CPU runs; it has {}", forced, names);
}

}  // namespace

const Backend& on(Device device) {
  if (const Backend* backend = overriding_backend(device)) return *backend;
  if (device == Device::cuda) return cuda::backend();
  static const Backend& chosen = choose_cpu_backend();
  return chosen;
}

UseBackend::UseBackend(const Backend& backend)
    : device_(backend.device), previous_(overriding_backend(device_).exchange(&backend)) {}
UseBackend::~UseBackend() { overriding_backend(device_) = previous_; }

}  // namespace gyre::kernels
