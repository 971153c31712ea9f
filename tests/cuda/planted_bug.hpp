#pragma once

#include "kernels/kernels.hpp"

// The build makes a copy of kernels/cuda/attention.cu in which each of these can be switched on
// (planted_bug.cmake).

namespace gyre::test {

enum class PlantedBug : std::uint8_t { none, removed_barrier, removed_wait, wrong_index, short_shared_memory };

inline PlantedBug planted_bug = PlantedBug::none;

}  // namespace gyre::test

namespace gyre::kernels::cuda {

void attention_with_planted_bug(const Attention& op);

inline bool planted(test::PlantedBug bug) { return bug == test::planted_bug; }

}  // namespace gyre::kernels::cuda
