#include "kernels/backend.hpp"

#include <atomic>
#include <cstdlib>
#include <string>

#include "core/error.hpp"

namespace gyre::kernels {
namespace {

std::atomic<const Backend*> overriding_backend = nullptr;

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

const Backend& on(Device /*device*/) {
  if (const Backend* backend = overriding_backend) return *backend;
  static const Backend& chosen = choose_cpu_backend();
  return chosen;
}

UseBackend::UseBackend(const Backend& backend) : previous_(overriding_backend.exchange(&backend)) {}
UseBackend::~UseBackend() { overriding_backend = previous_; }

}  // namespace gyre::kernels
