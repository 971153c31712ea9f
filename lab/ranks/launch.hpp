#pragma once

#include <string>

namespace gyre::lab {

/// What an MPI launcher has told this process through its environment: mpirun, or srun with an MPI plugin.
struct Launch {
  int count = 1;
  int rank_on_node = 0;

  static Launch of_this_process();

  /// Hides all GPUs but this rank's, unless it sees just one. That works only before the first use of CUDA.
  void choose_gpu() const;
};

/// A line about a launch that wastes the machine on a run of that many threads a rank; empty for any other.
std::string advice_on_launch(int threads);

}  // namespace gyre::lab
