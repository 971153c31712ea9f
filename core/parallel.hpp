#pragma once

#include <span>
#include <vector>

#include "core/function_ref.hpp"
#include "core/types.hpp"

// All of Gyre's threading. The outermost loop takes the threads, and loops inside its tasks run serially.
// Callers divide work so that no result depends on who computes it: any thread count gives the same bits.

namespace gyre {

inline constexpr int max_thread_count = 1024;

/// Starts as OpenMP's default: the cores that the process may use, or OMP_NUM_THREADS.
int thread_count();
void set_thread_count(int threads);

/// The threads that a loop started here would get: 1 inside a task.
int available_threads();

/// Runs task(0) … task(count − 1), starting them in that order. After an exception no more are started, and
/// the exception of the lowest task reaches the caller. Work too small to be worth threads can say so.
void parallel_for(Index count, FunctionRef<void(Index)> task, bool worth_threads = true);

/// Covers [0, count) with a range per thread, each starting at a multiple of `grain`: the least work that is
/// worth a thread.
void parallel_ranges(Index count, Index grain, FunctionRef<void(Index first, Index last)> task);

/// Runs jobs whose kernels can use threads themselves, costliest first. A large job that would keep the other
/// threads waiting runs alone, on all of them; the rest run side by side. Costs are in FLOPs, roughly.
void parallel_jobs(std::span<const double> costs, FunctionRef<void(Index)> job);

/// Each worker's jobs: costliest first, each goes to the worker with the least so far.
std::vector<std::vector<Index>> deal_jobs(std::span<const double> costs, int workers,
                                          double cost_of_starting = 0);

}  // namespace gyre
