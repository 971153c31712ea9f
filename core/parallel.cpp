#include "core/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <numeric>
#include <vector>

#include "core/error.hpp"

namespace gyre {
namespace {

std::atomic<int> configured_threads = std::min(omp_get_max_threads(), max_thread_count);
thread_local bool inside_task = false;

std::vector<Index> costliest_first(std::span<const double> costs) {
  std::vector<Index> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index job) { return costs[job]; });
  return order;
}

}  // namespace

int thread_count() { return configured_threads; }

void set_thread_count(int threads) {
  require(threads >= 1 && threads <= max_thread_count, "threads must be from 1 to {}, got {}", max_thread_count,
          threads);
  configured_threads = threads;
}

int available_threads() { return inside_task ? 1 : thread_count(); }

void parallel_for(Index count, FunctionRef<void(Index)> task, bool worth_threads) {
  if (count <= 1 || !worth_threads || available_threads() == 1) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
  Index failed_task = count;
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out, and their pools with them.
#pragma omp parallel num_threads(thread_count())
  {
    inside_task = true;
    for (Index i = next++; i < count; i = next++) {
      try {
        task(i);
      } catch (...) {
        next = count;
#pragma omp critical(gyre_task_failure)
        if (i < failed_task) {
          failed_task = i;
          failure = std::current_exception();
        }
      }
    }
    inside_task = false;
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_ranges(Index count, Index grain, FunctionRef<void(Index, Index)> task) {
  if (count <= 0) return;
  const Index ranges = std::clamp<Index>(count / grain, 1, available_threads());
  if (ranges == 1) return task(0, count);
  const Index length = round_up(ceil_div(count, ranges), grain);
  parallel_for(ceil_div(count, length), [&](Index i) { task(i * length, std::min(count, (i + 1) * length)); });
}

void parallel_jobs(std::span<const double> costs, FunctionRef<void(Index)> job) {
  constexpr double least_cost_per_thread = 1e8;
  const std::vector<Index> order = costliest_first(costs);
  const double threads = available_threads();
  double remaining = std::accumulate(costs.begin(), costs.end(), 0.0);
  auto next = order.begin();
  for (; next != order.end(); ++next) {
    const double cost = costs[*next];
    if (cost < remaining / (2 * threads) || cost < threads * least_cost_per_thread) break;
    job(*next);
    remaining -= cost;
  }
  parallel_for(order.end() - next, [&](Index i) { job(next[i]); });
}

std::vector<std::vector<Index>> deal_jobs(std::span<const double> costs, int workers, double cost_of_starting) {
  std::vector<std::vector<Index>> shares(workers);
  std::vector<double> loads(workers);
  for (const Index job : costliest_first(costs)) {
    const auto lightest = std::ranges::min_element(loads) - loads.begin();
    shares[lightest].push_back(job);
    loads[lightest] += costs[job] + cost_of_starting;
  }
  return shares;
}

}  // namespace gyre
