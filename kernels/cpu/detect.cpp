#include "kernels/backend.hpp"

namespace gyre::kernels {

std::vector<const Backend*> cpu_backends() { return {&reference_backend()}; }

}  // namespace gyre::kernels
