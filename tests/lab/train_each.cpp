// Trains each configuration file that it is given, so that many runs pay for one start of MPI.

#include "lab/ranks/mpi.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/train.hpp"

int main(int count, char** words) {
  using namespace gyre::lab;
  for (int i = 1; i < count; ++i) {
    const Ranks& ranks = join_ranks();
    const std::string out = words[i] + std::string("-on-") + std::to_string(ranks.count());
    train(merged(read_config(words[i]), {{"out", out}}), {.ranks = ranks});
  }
}
