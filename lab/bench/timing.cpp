#include "lab/bench/timing.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/flow.hpp"

namespace gyre::lab {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.empty() ? NAN : samples[samples.size() / 2];
}

}  // namespace

Index repeats_for(Device device, const std::function<void()>& work) {
  constexpr double seconds_between_waits = 0.01, most_repeats = 100;
  if (device == Device::cpu) return 1;
  work();  // The first call loads kernels and fills the pool.
  return static_cast<Index>(std::clamp(seconds_between_waits / seconds_of(work), 1.0, most_repeats));
}

Contender contender_of(Device device, const std::function<void()>& work) {
  const Index repeats = repeats_for(device, [&] {
    work();
    kernels::finish(device);
  });
  const auto graph = kernels::captured(device, [=] {
    for (Index i = 0; i < repeats; ++i) work();
  });
  const auto run = [=] {
    graph();
    kernels::finish(device);
  };
  return {run, repeats};
}

std::vector<double> median_ms(const std::vector<Contender>& contenders, double seconds) {
  constexpr int turns = 3;
  std::vector<std::vector<double>> times(contenders.size());
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (!contenders[i].run) continue;
      double spent = seconds_of(contenders[i].run);
      do {
        spent += times[i].emplace_back(seconds_of(contenders[i].run));
      } while (spent < seconds / (turns * contenders.size()));
    }
  }
  std::vector<double> medians(contenders.size());
  for (std::size_t i = 0; i < medians.size(); ++i) medians[i] = 1e3 * median(times[i]) / contenders[i].repeats;
  return medians;
}

double median_ms_after(const std::function<void()>& prepare, const std::function<void()>& work,
                       double seconds) {
  std::vector<double> times;
  do {
    seconds -= seconds_of(prepare);
    seconds -= times.emplace_back(seconds_of(work));
  } while (seconds > 0);
  return 1e3 * median(times);
}

double ceiling_gflops(const kernels::Backend& backend, DType precision) {
  std::atomic<double> flops;
  const auto spin = [&] {
    flops = 0;
    const bool is_cpu = backend.device == Device::cpu;
    parallel_for(is_cpu ? 16 * Index{thread_count()} : 1,
                 [&](Index) { flops += backend.spin_multipliers(precision); });
    kernels::finish(backend.device);
  };
  const double ms = median_ms({{spin}}, 0.2).front();
  return flops / ms / 1e6;
}

}  // namespace gyre::lab
