#pragma once

#include <functional>
#include <vector>

#include "kernels/backend.hpp"

namespace gyre::lab {

/// Each contender's median time in milliseconds, over about `seconds` in all. They take turns, so that a change
/// in the machine's speed falls on all alike, and each turn's first call only warms the caches.
std::vector<double> median_ms(const std::vector<std::function<void()>>& contenders, double seconds);

/// The GFLOP/s of all threads when their multipliers never wait for memory.
double ceiling_gflops(const kernels::Backend& backend, DType precision);

}  // namespace gyre::lab
