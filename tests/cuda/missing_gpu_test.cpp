// What the real runtime says of machines that it cannot use. The linker sends its first questions here.

#include <cuda_runtime_api.h>

#include "kernels/cuda/runtime.hpp"
#include "tests/expectations.hpp"

namespace {

struct Machine {
  int driver = CUDART_VERSION;
  cudaError_t counting = cudaSuccess;
  int major = 9, minor = 0;
  cudaError_t loading = cudaSuccess;
} machine;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

cudaError_t __wrap_cudaDriverGetVersion(int* version) {
  *version = machine.driver;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceCount(int* /*count*/) { return machine.counting; }

cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* card, int /*device*/) {
  *card = {.name = "Card", .major = machine.major, .minor = machine.minor};
  return cudaSuccess;
}

/// Its name in CUDA 12.
cudaError_t __wrap_cudaGetDeviceProperties_v2(cudaDeviceProp* card, int device) {
  return __wrap_cudaGetDeviceProperties(card, device);
}

cudaError_t __wrap_cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* code, const void* /*kernel*/) {
  code->ptxVersion = 80;
  return machine.loading;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace gyre::kernels::cuda {

const void* any_kernel() { return nullptr; }

namespace {

TEST(CudaRuntime, SaysWhatAMachineLacks) {
  const std::vector<std::pair<Machine, const char*>> lacks{
      {{.driver = 0, .counting = cudaErrorInsufficientDriver}, "no NVIDIA driver is installed"},
      {{.driver = 11040, .counting = cudaErrorInsufficientDriver},
       "supports CUDA 11.4, but this Gyre was built with CUDA 1"},
      {{.counting = cudaErrorNoDevice}, "the driver shows no GPU"},
      {{.counting = cudaErrorSystemDriverMismatch}, "not available: system has unsupported display driver"},
      {{.major = 7, .minor = 5}, "the Card is too old: it has compute capability 7.5"},
      {{.loading = cudaErrorNoKernelImageForDevice}, "-DCMAKE_CUDA_ARCHITECTURES=90a"}};
  for (const auto& lack : lacks) {
    machine = lack.first;
    EXPECT_THAT(properties, test::fails_with(lack.second));
  }
  machine = {};
  EXPECT_EQ(properties().capability, 80) << "code for sm_80 has none of an H100's own instructions";
}

}  // namespace
}  // namespace gyre::kernels::cuda
