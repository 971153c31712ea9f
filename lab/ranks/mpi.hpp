#pragma once

#include "lab/ranks/ranks.hpp"

namespace gyre::lab {

/// The ranks that a launcher has started together, until the process exits; without one, a process alone, and
/// MPI is not started. The first call gives this rank its GPU and its share of the node's cores. Refuses
/// several ranks in a build without MPI.
const Ranks& join_ranks();

}  // namespace gyre::lab
