#ifdef GYRE_AVX512
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "kernels/backend.hpp"

// Built without any instruction set's flags, since it runs before one is chosen.

namespace gyre::kernels {

// clang-format off
namespace scalar { extern const Backend backend; }
namespace avx2 { extern const Backend backend; }
namespace avx512 { extern const Backend backend; }
namespace avx512bf16 { extern const Backend backend; }
namespace amx { extern const Backend backend; }
namespace neon { extern const Backend backend; }
// clang-format on

#ifdef GYRE_AVX512
namespace {

/// Linux saves tile registers only for a process that has asked, and refuses if the CPU has none.
bool request_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

bool has_amx_bf16() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx >> 22 & 1U) != 0;
}

}  // namespace
#endif

std::vector<const Backend*> cpu_backends() {
  std::vector<const Backend*> backends{&scalar::backend};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return backends;
  backends.push_back(&avx2::backend);
#elif defined(__aarch64__)
  backends.push_back(&neon::backend);
#endif
#ifdef GYRE_AVX512
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return backends;
  }
  backends.push_back(&avx512::backend);
  if (!__builtin_cpu_supports("avx512bf16")) return backends;
  backends.push_back(&avx512bf16::backend);
  if (has_amx_bf16() && request_amx()) backends.push_back(&amx::backend);
#endif
  return backends;
}

}  // namespace gyre::kernels
