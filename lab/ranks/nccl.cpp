#include "lab/ranks/nccl.hpp"

#include "core/error.hpp"

#ifdef GYRE_NCCL

#include <nccl.h>

#include "kernels/backend.hpp"
#include "kernels/flow.hpp"
#include "lab/support/gpu_library.hpp"

#define GYRE_NCCL_CALL(name, ...) check_nccl(GYRE_LOADED(name)(__VA_ARGS__), #name)

namespace gyre::lab {
namespace {

void check_nccl(ncclResult_t status, const char* name) {
  if (status == ncclSuccess) return;
  throw Error(
      fmt::format("{} failed: {}; NCCL_DEBUG=WARN says more", name, GYRE_LOADED(ncclGetErrorString)(status)));
}

/// Its calls join the stream of Gyre's kernels. It is never closed, since by then CUDA may have shut down.
class Nccl final : public optim::Peers {
 public:
  explicit Nccl(const Ranks& hosts) : hosts_(hosts) {
    ncclUniqueId id{};
    hosts.agree([&] {
      require(load_gpu_library("ncclAllReduce", {"libnccl.so.2"}),
              "several GPUs need NCCL, and libnccl.so.2 is not installed");
      stream_ = static_cast<cudaStream_t>(kernels::on(Device::cuda).queue->native_stream());
      if (hosts.rank() == 0) GYRE_NCCL_CALL(ncclGetUniqueId, &id);
    });
    hosts.gather({id.internal, sizeof id.internal}).front().copy(id.internal, sizeof id.internal);
    GYRE_NCCL_CALL(ncclCommInitRank, &communicator_, hosts.count(), id, hosts.rank());
  }

  int rank() const override { return hosts_.rank(); }
  int count() const override { return hosts_.count(); }

  void reduce(const Tensor& tensor, Reduction reduction) const override {
    GYRE_NCCL_CALL(ncclAllReduce, tensor.data(), tensor.data(), tensor.size(), ncclFloat32,
                   reduction == Reduction::sum ? ncclSum : ncclMax, communicator_, stream_);
  }

  void sum_at_owners(std::span<const optim::Owned> tensors) const override {
    as_one_group(tensors, [&](const Tensor& tensor, int owner) {
      GYRE_NCCL_CALL(ncclReduce, tensor.data(), tensor.data(), tensor.size(), ncclFloat32, ncclSum, owner,
                     communicator_, stream_);
    });
  }

  void copy_from_owners(std::span<const optim::Owned> tensors) const override {
    as_one_group(tensors, [&](const Tensor& tensor, int owner) {
      GYRE_NCCL_CALL(ncclBroadcast, tensor.data(), tensor.data(), tensor.size(), ncclFloat32, owner,
                     communicator_, stream_);
    });
  }

 private:
  static void as_one_group(std::span<const optim::Owned> tensors, FunctionRef<void(const Tensor&, int)> send) {
    GYRE_NCCL_CALL(ncclGroupStart);
    for (const optim::Owned& each : tensors) send(each.tensor, each.owner);
    GYRE_NCCL_CALL(ncclGroupEnd);
  }

  const Ranks& hosts_;
  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace
}  // namespace gyre::lab

#endif

std::unique_ptr<gyre::optim::Peers> gyre::lab::connect_gpus(const Ranks& hosts) {
#ifdef GYRE_NCCL
  return std::make_unique<Nccl>(hosts);
#else
  hosts.agree([] { refuse("several GPUs need NCCL, and this Gyre was built without its header, nccl.h"); });
  return nullptr;
#endif
}
