// What the real runtime says of machines that it cannot use, and how it joins a caller's stream. The linker
// sends those calls here.

#include <cuda_runtime_api.h>

#include "kernels/cuda/runtime.hpp"
#include "tests/expectations.hpp"

namespace {

struct Machine {
  int driver = CUDART_VERSION;
  cudaError_t counting = cudaSuccess;
  int major = 9, minor = 0;
  cudaError_t loading = cudaSuccess;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
} machine;

/// A stream is its name.
std::string own_stream = "own", callers_stream = "caller's";
std::vector<std::string> calls;

cudaError_t note(const char* call, cudaStream_t stream) {
  calls.push_back(call + *reinterpret_cast<std::string*>(stream));
  return cudaSuccess;
}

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

cudaError_t __wrap_cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<cudaStream_t>(&own_stream);
  return cudaSuccess;
}

cudaError_t __wrap_cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = machine.capture;
  return cudaSuccess;
}

cudaError_t __wrap_cudaEventCreateWithFlags(cudaEvent_t* /*event*/, unsigned /*flags*/) { return cudaSuccess; }

cudaError_t __wrap_cudaEventRecord(cudaEvent_t /*event*/, cudaStream_t stream) { return note("mark ", stream); }

cudaError_t __wrap_cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t /*event*/, unsigned /*flags*/) {
  return note("hold ", stream);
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

TEST(CudaRuntime, PutsItsWorkInTheCallersOrder) {
  const auto work = [] { calls.emplace_back("work"); };
  const auto failing_work = [&] {
    work();
    refuse("halfway");
  };
  const std::vector<std::string> expected{"mark caller's", "hold own", "work", "mark own", "hold caller's"};
  in_stream(0, &callers_stream, work);
  EXPECT_EQ(std::exchange(calls, {}), expected);
  EXPECT_THAT([&] { in_stream(0, &callers_stream, failing_work); }, test::fails_with("halfway"));
  EXPECT_EQ(std::exchange(calls, {}), expected);

  EXPECT_THAT([&] { in_stream(1, &callers_stream, work); }, test::fails_with("has opened 0, not 1"));
  machine.capture = cudaStreamCaptureStatusActive;
  EXPECT_THAT([&] { in_stream(0, &callers_stream, work); }, test::fails_with("cannot be captured"));
  EXPECT_THAT(calls, testing::IsEmpty());
}

}  // namespace
}  // namespace gyre::kernels::cuda
