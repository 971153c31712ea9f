#pragma once

#include <memory>

#include "lab/ranks/ranks.hpp"

namespace gyre::lab {

/// The same ranks, for tensors on their GPUs, over NCCL. All call this together, and all refuse if one lacks
/// it.
std::unique_ptr<optim::Peers> connect_gpus(const Ranks& hosts);

}  // namespace gyre::lab
