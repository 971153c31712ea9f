#include "kernels/cuda/runtime.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>

#include "core/error.hpp"
#include "kernels/cuda/boxes.hpp"

// Over the static CUDA runtime, which looks for the driver only when it is first called. All work goes to one
// stream of one GPU.

namespace gyre::kernels::cuda {
namespace {

constexpr int oldest_capability = 80;

/// Among the visible ones. It is fixed once the GPU is open.
int gpu_index = 0;
bool is_open = false;

/// A kernel's fault shows at some later call, so `what` is where it was noticed.
void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) {
    throw Error(
        fmt::format("cuda: {} failed: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status)));
  }
}

template <class... Args>
[[noreturn]] void unavailable(fmt::format_string<Args...> cause, Args&&... args) {
  refuse("device cuda is not available: {}", fmt::format(cause, std::forward<Args>(args)...));
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void require_driver_and_gpu() {
  int driver = 0, gpus = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  if (driver == 0) unavailable("no NVIDIA driver is installed (libcuda.so.1)");
  const cudaError_t status = cudaGetDeviceCount(&gpus);
  if (status == cudaErrorInsufficientDriver) {
    unavailable("the NVIDIA driver supports CUDA {}, but this Gyre was built with CUDA {}",
                version_text(driver), version_text(CUDART_VERSION));
  }
  if (status == cudaErrorNoDevice) unavailable("the driver shows no GPU; is CUDA_VISIBLE_DEVICES hiding it?");
  if (status != cudaSuccess) unavailable("{}", cudaGetErrorString(status));
}

Properties describe_gpu() {
  require_driver_and_gpu();
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, gpu_index), "asking for the GPU's properties");
  const int capability = 10 * card.major + card.minor;
  if (capability < oldest_capability) {
    unavailable("the {} is too old: it has compute capability {}.{}, and Gyre needs 8.0 (Ampere) or later",
                card.name, card.major, card.minor);
  }
  check(cudaSetDevice(gpu_index), "opening the GPU");
  cudaFuncAttributes code{};
  if (const cudaError_t status = cudaFuncGetAttributes(&code, any_kernel()); status != cudaSuccess) {
    unavailable("the {} cannot run this build's kernels ({}); build with -DCMAKE_CUDA_ARCHITECTURES={}{}",
                card.name, cudaGetErrorString(status), capability, capability == 90 ? "a" : "");
  }
  // Code that was compiled for an older card lacks the newer one's instructions. A later card never runs
  // sm_90a's code, so it must not pass for an H100 when it runs plain sm_90's PTX.
  const int compiled_for = capability > 90 && code.ptxVersion == 90 ? oldest_capability : code.ptxVersion;
  is_open = true;
  return {card.name, std::min(capability, compiled_for), card.multiProcessorCount,
          static_cast<int>(card.sharedMemPerBlockOptin)};
}

cudaStream_t stream() {
  static auto* const only = [] {
    properties();
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
    return created;
  }();
  return only;
}

/// What `later` is given from now on waits for what `earlier` has been given so far.
void order(cudaStream_t earlier, cudaStream_t later) {
  static cudaEvent_t mark = nullptr;
  if (mark == nullptr) check(cudaEventCreateWithFlags(&mark, cudaEventDisableTiming), "creating an event");
  check(cudaEventRecord(mark, earlier), "marking a stream");
  check(cudaStreamWaitEvent(later, mark, 0), "ordering two streams");
}

/// Past 48 KiB, a kernel must be allowed its shared memory. The limit only rises, as graphs keep old launches.
void allow_shared_memory(const void* kernel, int bytes) {
  static std::map<const void*, int> allowed;
  if (bytes <= allowed[kernel]) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "giving a kernel its shared memory");
  allowed[kernel] = bytes;
}

dim3 dimensions(const Grid& grid) {
  if (grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX) {
    throw Error(fmt::format("cuda: a grid of {} x {} x {} blocks is too large", grid.x, grid.y, grid.z));
  }
  return {static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y), static_cast<unsigned>(grid.z)};
}

cudaLaunchAttribute cluster_of(const LaunchShape& shape) {
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  return attribute;
}

/// CUDA copies each argument from where these point, and writes to none.
using Arguments = std::array<void*, 2>;
Arguments arguments_of(std::span<const std::byte> argument, const int* const& skip) {
  return {const_cast<std::byte*>(argument.data()), const_cast<const int**>(&skip)};
}

cudaKernelNodeParams node_of(const Launch& launch, Arguments& arguments) {
  allow_shared_memory(launch.kernel, launch.shape.shared_bytes);
  arguments = arguments_of(launch.argument, launch.skip);
  return {const_cast<void*>(launch.kernel),
          dimensions(launch.shape.blocks),
          dim3(launch.shape.threads),
          static_cast<unsigned>(launch.shape.shared_bytes),
          arguments.data(),
          nullptr};
}

/// Page-locked room for a small copy to the GPU, which can then wait in the stream while the host goes on. Null
/// for a large one.
std::byte* staging_for(Index bytes) {
  constexpr Index capacity = Index{8} << 20;
  static void* ring = nullptr;
  static Index used = 0;
  if (bytes > capacity / 2) return nullptr;
  if (ring == nullptr) check(cudaMallocHost(&ring, capacity), "locking host memory");
  if (used + bytes > capacity) {
    synchronize();
    used = 0;
  }
  return static_cast<std::byte*>(ring) + std::exchange(used, round_up(used + bytes, 256));
}

std::array<std::size_t, 2> free_and_total_bytes() {
  properties();
  std::array<std::size_t, 2> bytes{};
  check(cudaMemGetInfo(&bytes[0], &bytes[1]), "asking for the GPU's memory");
  return bytes;
}

}  // namespace

const Properties& properties() {
  static const Properties card = describe_gpu();
  return card;
}

void enqueue(const void* kernel, const LaunchShape& shape, std::span<const std::byte> argument,
             const int* skip) {
  cudaLaunchAttribute cluster = cluster_of(shape);
  const cudaLaunchConfig_t config{dimensions(shape.blocks),
                                  dim3(shape.threads),
                                  static_cast<std::size_t>(shape.shared_bytes),
                                  stream(),
                                  &cluster,
                                  shape.cluster > 1 ? 1U : 0U};
  allow_shared_memory(kernel, shape.shared_bytes);
  check(cudaLaunchKernelExC(&config, kernel, arguments_of(argument, skip).data()), "launching a kernel");
}

struct Graph::Handles {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  std::vector<cudaGraphNode_t> nodes;
  cudaStream_t used_on = stream();

  /// A fault here cannot be thrown. It stays with the context, and the next checked call reports it.
  ~Handles() {
    cudaStreamSynchronize(used_on);
    if (executable != nullptr) cudaGraphExecDestroy(executable);
    if (graph != nullptr) cudaGraphDestroy(graph);
  }
};

Graph::Graph(std::span<const Launch> launches) : handles_(std::make_unique<Handles>()) {
  check(cudaGraphCreate(&handles_->graph, 0), "creating a graph");
  for (const Launch& launch : launches) {
    std::vector<cudaGraphNode_t> after(launch.after.size());
    std::ranges::transform(launch.after, after.begin(), [&](int node) { return handles_->nodes[node]; });
    Arguments arguments;
    const cudaKernelNodeParams parameters = node_of(launch, arguments);
    cudaGraphNode_t& node = handles_->nodes.emplace_back();
    check(cudaGraphAddKernelNode(&node, handles_->graph, after.data(), after.size(), &parameters),
          "adding a kernel to a graph");
    if (launch.shape.cluster == 1) continue;
    const cudaLaunchAttribute cluster = cluster_of(launch.shape);
    check(cudaGraphKernelNodeSetAttribute(node, cluster.id, &cluster.val),
          "giving a graph's kernel its clusters");
  }
  check(cudaGraphInstantiate(&handles_->executable, handles_->graph, 0), "instantiating a graph");
}

Graph::Graph(FunctionRef<void()> work) : handles_(std::make_unique<Handles>()) {
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "starting a capture");
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream(), &handles_->graph);  // Its own status would hide the cause.
    throw;
  }
  check(cudaStreamEndCapture(stream(), &handles_->graph), "ending a capture");
  check(cudaGraphInstantiate(&handles_->executable, handles_->graph, 0), "instantiating a captured graph");
}

Graph::~Graph() = default;

void Graph::update(Index node, const Launch& launch) {
  Arguments arguments;
  const cudaKernelNodeParams parameters = node_of(launch, arguments);
  check(cudaGraphExecKernelNodeSetParams(handles_->executable, handles_->nodes[node], &parameters),
        "updating a graph");
}

void Graph::run() const { check(cudaGraphLaunch(handles_->executable, stream()), "launching a graph"); }

TensorMap tensor_map(const View& matrices) {
  // Asked for by name, so that the program still starts where there is no driver to link with.
  static const auto encode = [] {
    void* entry = nullptr;
    cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault, &found),
          "looking for tensor maps");
#else
    check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &entry, cudaEnableDefault, &found),
          "looking for tensor maps");
#endif
    if (found != cudaDriverEntryPointSuccess) throw Error("cuda: the driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
  }();
  const auto wide = [](Index value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes{wide(matrices.cols), wide(matrices.rows), wide(matrices.count)};
  const std::array byte_strides{wide(2 * matrices.row_stride), wide(2 * matrices.matrix_stride)};
  const std::array<cuuint32_t, 3> box{box_side, box_side, 1}, steps{1, 1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, sizes.size(), matrices.data, sizes.data(),
             byte_strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error(fmt::format("cuda: making a tensor map of {} x [{}, {}] failed with driver error {}",
                            matrices.count, matrices.rows, matrices.cols, static_cast<int>(status)));
  }
  return std::bit_cast<TensorMap>(map);
}

void* native_stream() { return stream(); }

// The pools and the staging rely on one stream's order, so the work stays there, between two events.
void in_stream(int gpu, void* foreign_stream, FunctionRef<void()> work) {
  require(!is_open || gpu == gpu_index, "cuda: a process uses one GPU, and this one has opened {}, not {}",
          gpu_index, gpu);
  gpu_index = gpu;
  auto* const own = stream();
  auto* const foreign = static_cast<cudaStream_t>(foreign_stream);
  check(cudaSetDevice(gpu), "opening the GPU in this thread");
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(foreign, &capture), "asking about the caller's stream");
  require(capture == cudaStreamCaptureStatusNone, "cuda: this work cannot be captured in the caller's graph");
  order(foreign, own);
  try {
    work();
  } catch (...) {
    order(own, foreign);
    throw;
  }
  order(own, foreign);
}

void* allocate(Index bytes) {
  properties();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) return nullptr;
  check(status, "allocating memory");
  return memory;
}

void release(void* memory) {
  synchronize();
  check(cudaFree(memory), "freeing memory");
}

Index free_bytes() { return static_cast<Index>(free_and_total_bytes()[0]); }

Index total_bytes() {
  static const auto total = static_cast<Index>(free_and_total_bytes()[1]);
  return total;
}

void copy_to_gpu(void* target, const void* source, Index bytes) {
  std::byte* const staging = staging_for(bytes);
  if (staging != nullptr) source = std::memcpy(staging, source, bytes);
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream()), "copying to the GPU");
  if (staging == nullptr) synchronize();
}

void copy_to_host(void* target, const void* source, Index bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream()), "copying from the GPU");
  synchronize();
}

void synchronize() { check(cudaStreamSynchronize(stream()), "the queued work"); }

}  // namespace gyre::kernels::cuda
