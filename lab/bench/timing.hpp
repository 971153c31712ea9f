#pragma once

#include <functional>
#include <vector>

#include "kernels/backend.hpp"

namespace gyre::lab {

/// Something to time, which `run` does `repeats` times and waits for. Without `run` its time is NaN.
struct Contender {
  std::function<void()> run;
  Index repeats = 1;
};

/// The median milliseconds of `work` over at least one round and about `seconds`, each after an untimed
/// `prepare`.
double median_ms_after(const std::function<void()>& prepare, const std::function<void()>& work, double seconds);

/// Work that only calls kernels. A GPU repeats it within one captured graph, so that launching and waiting are
/// a small part of the time.
Contender contender_of(Device device, const std::function<void()>& work);

/// How often to repeat work that waits for its device, so that the wait is a small part of the time. It runs
/// the work to find out.
Index repeats_for(Device device, const std::function<void()>& work);

/// Each contender's median time in milliseconds, over about `seconds` in all. They take turns, so that a change
/// in the machine's speed falls on all alike, and each turn's first call only warms the caches.
std::vector<double> median_ms(const std::vector<Contender>& contenders, double seconds);

/// The GFLOP/s of the whole device when its multipliers never wait for memory.
double ceiling_gflops(const kernels::Backend& backend, DType precision);

}  // namespace gyre::lab
