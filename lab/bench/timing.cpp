#include "lab/bench/timing.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "core/parallel.hpp"

namespace gyre::lab {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::vector<double> median_ms(const std::vector<std::function<void()>>& contenders, double seconds) {
  constexpr int turns = 3;
  std::vector<std::vector<double>> times(contenders.size());
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      double spent = seconds_of(contenders[i]);
      do {
        spent += times[i].emplace_back(seconds_of(contenders[i]));
      } while (spent < seconds / (turns * contenders.size()));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& samples : times) {
    std::ranges::sort(samples);
    medians.push_back(1e3 * samples[samples.size() / 2]);
  }
  return medians;
}

double ceiling_gflops(const kernels::Backend& backend, DType precision) {
  std::atomic<double> flops;
  const auto spin = [&] {
    flops = 0;
    parallel_for(16 * Index{thread_count()}, [&](Index) { flops += backend.spin_multipliers(precision); });
  };
  const double ms = median_ms({spin}, 0.2).front();
  return flops / ms / 1e6;
}

}  // namespace gyre::lab
