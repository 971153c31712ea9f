#include "lab/ranks/launch.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

/// 0 if it is not set.
int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? static_cast<int>(parse_integer(variable, value, 0, 1 << 30)) : 0;
}

int cores_of(int process) {
  cpu_set_t cores;
  return sched_getaffinity(process, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

}  // namespace

// mpirun comes first, since inside a Slurm job its ranks also inherit the variables of its own daemons' step.
Launch Launch::of_this_process() {
  if (const int count = number_in("OMPI_COMM_WORLD_SIZE"))
    return {count, number_in("OMPI_COMM_WORLD_LOCAL_RANK")};
  if (const int count = number_in("PMI_SIZE"))
    return {count, number_in(std::getenv("MPI_LOCALRANKID") != nullptr ? "MPI_LOCALRANKID" : "SLURM_LOCALID")};
  if (const int count = number_in("SLURM_STEP_NUM_TASKS"); count > 0 && std::getenv("PMIX_RANK") != nullptr)
    return {count, number_in("SLURM_LOCALID")};
  return {};
}

void Launch::choose_gpu() const {
  constexpr const char* variable = "CUDA_VISIBLE_DEVICES";
  std::string own = std::to_string(rank_on_node);
  if (const char* visible = std::getenv(variable)) {
    const auto gpus = split(visible, ',');
    if (gpus.size() == 1) return;
    own = rank_on_node < std::ssize(gpus) ? gpus[rank_on_node] : "";
  }
  setenv(variable, own.c_str(), 1);
}

std::string advice_on_launch(int threads) {
  if (const int neighbours = number_in("OMPI_COMM_WORLD_LOCAL_SIZE")) {
    const int own = cores_of(0), on_node = cores_of(getppid());
    if (own >= on_node || (threads <= own && own * neighbours >= on_node)) return {};
    return fmt::format("mpirun has bound this rank to {} of {} cores; `mpirun --bind-to none` lets it use more",
                       own, on_node);
  }
  const int tasks = number_in("SLURM_STEP_NUM_TASKS");
  if (tasks <= 1 || Launch::of_this_process().count > 1) return {};
  return fmt::format("each of srun's {} tasks trains alone; `srun --mpi=pmix` makes them one run", tasks);
}

}  // namespace gyre::lab
