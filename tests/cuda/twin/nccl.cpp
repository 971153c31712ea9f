// The part of NCCL that Gyre calls, as its header describes it, over MPI and the twin's memory. A program that
// exports these needs no library. What NCCL would refuse or hang on gives ncclInvalidArgument.

#include <mpi.h>
#include <nccl.h>

#include <cstring>
#include <functional>

#include "kernels/cuda/runtime.hpp"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int rank;
};

namespace {

using namespace gyre::kernels::cuda;

bool is_in_group = false;
/// A group's calls start only when it ends.
std::vector<std::function<void()>> held_calls;

/// `exchange` works in place on a copy on the host, and says whether this rank receives the result.
ncclResult_t queue_call(const void* from, void* to, std::size_t count, ncclDataType_t type, cudaStream_t stream,
                        const std::function<bool(float*, int)>& exchange) {
  if (type != ncclFloat32 || stream != native_stream()) return ncclInvalidArgument;
  held_calls.emplace_back([=] {
    std::vector<float> values(count);
    copy_to_host(values.data(), from, count * sizeof(float));
    if (exchange(values.data(), static_cast<int>(count))) copy_to_gpu(to, values.data(), count * sizeof(float));
  });
  return is_in_group ? ncclSuccess : ncclGroupEnd();
}

void reduce_in_place(float* values, int count, ncclRedOp_t op) {
  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, op == ncclSum ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t) { return "the twin refuses this call"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id->internal, 0, sizeof id->internal);
  id->internal[sizeof id->internal - 1] = 1;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank) {
  static ncclComm only;
  int count = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  MPI_Comm_rank(MPI_COMM_WORLD, &only.rank);
  *communicator = &only;
  return ranks == count && rank == only.rank && id.internal[sizeof id.internal - 1] == 1 ? ncclSuccess
                                                                                         : ncclInvalidArgument;
}

ncclResult_t ncclGroupStart() {
  is_in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  is_in_group = false;
  for (const auto& call : held_calls) call();
  held_calls.clear();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t, cudaStream_t stream) {
  return queue_call(from, to, count, type, stream, [=](float* values, int size) {
    reduce_in_place(values, size, op);
    return true;
  });
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return queue_call(from, to, count, type, stream, [=](float* values, int size) {
    reduce_in_place(values, size, op);
    return communicator->rank == root;
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t,
                           cudaStream_t stream) {
  return queue_call(from, to, count, type, stream, [=](float* values, int size) {
    MPI_Bcast(values, size, MPI_FLOAT, root, MPI_COMM_WORLD);
    return true;
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
