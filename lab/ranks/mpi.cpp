#include "lab/ranks/mpi.hpp"

#include "core/error.hpp"
#include "lab/ranks/launch.hpp"

#ifdef GYRE_MPI

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/parallel.hpp"
#include "lab/ranks/nccl.hpp"

// No call's status is checked: MPI's own handler ends the job on an error.

namespace gyre::lab {
namespace {

/// The cores that this rank may use, each divided among the ranks of the node that may use it too.
int share_of_cores(MPI_Comm node) {
  cpu_set_t own{};
  sched_getaffinity(0, sizeof own, &own);
  std::vector<int> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &own) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, node);
  double cores = 1e-6;  // So that three thirds make one.
  for (int core = 0; core < CPU_SETSIZE; ++core) cores += CPU_ISSET(core, &own) ? 1.0 / users[core] : 0;
  return std::max(static_cast<int>(cores), 1);
}

/// MPI counts in an int, and takes scratch of a message's size.
void in_pieces(const Tensor& tensor, FunctionRef<void(float*, int)> send) {
  constexpr Index most = Index{1} << 22;
  for (Index first = 0; first < tensor.size(); first += most)
    send(&tensor.span()[first], static_cast<int>(std::min(most, tensor.size() - first)));
}

class MpiRanks final : public Ranks {
 public:
  explicit MpiRanks(const Launch& launch) {
    launch.choose_gpu();  // First, because an MPI that knows CUDA opens it.
    int support = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &support);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &count_);
    require(
        count_ == launch.count,
        "{} ranks were started, but MPI has joined {}; use the launcher of the MPI that Gyre was built with",
        launch.count, count_);
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &count_on_node_);
    const int cores = share_of_cores(node);
    MPI_Comm_free(&node);
    if (std::getenv("OMP_NUM_THREADS") == nullptr) set_thread_count(cores);
  }
  /// No rank gets past this before rank 0 has said its last word, which the launcher could otherwise cut off.
  /// They wait in a barrier, because mpirun can hang if one aborts while another is inside MPI_Finalize.
  ~MpiRanks() override {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  int count_on_node() const override { return count_on_node_; }

  void connect(Device device) const override {
    if (device == Device::cuda && !gpus_) gpus_ = connect_gpus(*this);
  }

  void reduce(const Tensor& tensor, Reduction reduction) const override {
    if (tensor.device() == Device::cuda) return gpus_->reduce(tensor, reduction);
    in_pieces(tensor, [&](float* data, int size) {
      MPI_Allreduce(MPI_IN_PLACE, data, size, MPI_FLOAT, reduction == Reduction::sum ? MPI_SUM : MPI_MAX,
                    MPI_COMM_WORLD);
    });
  }

  void sum_at_owners(std::span<const optim::Owned> tensors) const override {
    if (are_on_gpu(tensors)) return gpus_->sum_at_owners(tensors);
    for (const optim::Owned& each : tensors) {
      const bool is_own = each.owner == rank_;
      in_pieces(each.tensor, [&](float* data, int size) {
        MPI_Reduce(is_own ? MPI_IN_PLACE : data, is_own ? data : nullptr, size, MPI_FLOAT, MPI_SUM, each.owner,
                   MPI_COMM_WORLD);
      });
    }
  }

  void copy_from_owners(std::span<const optim::Owned> tensors) const override {
    if (are_on_gpu(tensors)) return gpus_->copy_from_owners(tensors);
    for (const optim::Owned& each : tensors) {
      in_pieces(each.tensor,
                [&](float* data, int size) { MPI_Bcast(data, size, MPI_FLOAT, each.owner, MPI_COMM_WORLD); });
    }
  }

  std::vector<std::string> gather(std::string_view own) const override {
    const int size = static_cast<int>(own.size());
    std::vector<int> sizes(count_), starts(count_);
    MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
    std::string joined(starts.back() + sizes.back(), '\0');
    if (!joined.empty())
      MPI_Allgatherv(own.data(), size, MPI_CHAR, joined.data(), sizes.data(), starts.data(), MPI_CHAR,
                     MPI_COMM_WORLD);
    std::vector<std::string> all(count_);
    for (int i = 0; i < count_; ++i) all[i] = joined.substr(starts[i], sizes[i]);
    return all;
  }

  void abort(int exit_status) const override { MPI_Abort(MPI_COMM_WORLD, exit_status); }

 private:
  static bool are_on_gpu(std::span<const optim::Owned> tensors) {
    return !tensors.empty() && tensors[0].tensor.device() == Device::cuda;
  }

  int rank_ = 0, count_ = 1, count_on_node_ = 1;
  mutable std::unique_ptr<optim::Peers> gpus_;
};

}  // namespace
}  // namespace gyre::lab

#endif

const gyre::lab::Ranks& gyre::lab::join_ranks() {
  const Launch launch = Launch::of_this_process();
  if (launch.count <= 1) return Ranks::alone();
#ifdef GYRE_MPI
  static const MpiRanks ranks(launch);
  return ranks;
#else
  refuse(
      "this Gyre was built without MPI, so its {} ranks cannot train together; install Open MPI and build it "
      "afresh",
      launch.count);
#endif
}
