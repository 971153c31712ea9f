#include "kernels/cuda/queue.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/cuda/cuda.hpp"

namespace gyre::kernels::cuda {
namespace {

/// Gives a variable a value while it lives.
template <class T>
class Setting {
 public:
  Setting(T& variable, T value) : variable_(variable), previous_(std::exchange(variable, value)) {}
  ~Setting() { variable_ = previous_; }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  T& variable_;
  T previous_;
};

/// What recorded launches need from the host. It crosses in one copy before they start, into memory of its own:
/// a block from the pool might belong to an earlier launch of the same list.
class Uploads {
 public:
  /// For the Copy that is launch `node`.
  void add(std::size_t node, const void* from, Index bytes) {
    const Index offset = round_up(std::ssize(bytes_), 16);
    bytes_.resize(offset + bytes);
    std::memcpy(&bytes_[offset], from, bytes);
    readers_.emplace_back(node, offset);
  }

  void send(std::vector<Launch>& launches) {
    const std::vector<std::byte> bytes = std::exchange(bytes_, {});
    const auto readers = std::exchange(readers_, {});
    if (bytes.empty()) return;
    reserve(std::ssize(bytes));
    copy_to_gpu(staging_, bytes.data(), std::ssize(bytes));
    for (const auto& [node, offset] : readers) {
      const std::byte* from = staging_ + offset;
      std::memcpy(&launches[node].argument[offsetof(Copy, from)], &from, sizeof from);
    }
  }

 private:
  void reserve(Index bytes) {
    if (bytes <= capacity_) return;
    if (staging_ != nullptr) release(staging_);
    staging_ = static_cast<std::byte*>(allocate(bytes));
    capacity_ = staging_ != nullptr ? bytes : 0;
    if (staging_ == nullptr)
      throw Error(fmt::format("out of GPU memory: needed {} bytes for a step's inputs", bytes));
  }

  std::vector<std::byte> bytes_;
  std::vector<std::pair<std::size_t, Index>> readers_;
  std::byte* staging_ = nullptr;
  Index capacity_ = 0;
};

struct State {
  bool is_recording = false;
  bool is_in_branch = false;
  const int* skip = nullptr;
  std::vector<Launch> recorded;
  Uploads uploads;
  /// The recorded launches that the next one must follow.
  std::vector<int> frontier;

  std::optional<Graph> graph;
  std::vector<Launch> in_graph;
  Traffic traffic;
};

/// Never destroyed: by then CUDA may have shut down.
State& state() {
  static State& only = *new State;
  return only;
}

void require_one_thread() {
  if (available_threads() != thread_count())
    throw Error("cuda: the tasks of a parallel loop cannot use the GPU");
}

std::vector<Launch> end_recording() {
  state().is_recording = false;
  state().frontier.clear();
  std::vector<Launch> launches = std::exchange(state().recorded, {});
  state().uploads.send(launches);
  return launches;
}

void issue(const Launch& launch) {
  enqueue(launch.kernel, launch.shape, launch.argument, launch.skip);
  ++state().traffic.single_launches;
}

/// Gives up on the graph, because the host is about to wait for what has been recorded.
void issue_recorded() {
  for (const Launch& launch : end_recording()) issue(launch);
}

Index depth_of(const std::vector<Launch>& launches) {
  std::vector<Index> depths;
  for (const Launch& launch : launches) {
    Index depth = 0;
    for (const int earlier : launch.after) depth = std::max(depth, depths[earlier]);
    depths.push_back(depth + 1);
  }
  return std::ranges::max(depths);
}

void run_as_graph(std::vector<Launch> launches) {
  State& now = state();
  const auto is_same_node = [](const Launch& a, const Launch& b) {
    return a.kernel == b.kernel && a.shape == b.shape && a.after == b.after;
  };
  // Emptied first, so that after a failure the next call builds afresh.
  const std::vector<Launch> previous = std::exchange(now.in_graph, {});
  if (std::ranges::equal(launches, previous, is_same_node)) {
    for (Index i = 0; i < std::ssize(launches); ++i) {
      if (launches[i].argument == previous[i].argument && launches[i].skip == previous[i].skip) continue;
      now.graph->update(i, launches[i]);
      ++now.traffic.nodes_updated;
    }
  } else {
    now.graph.emplace(launches);
    ++now.traffic.graphs_built;
    now.traffic.nodes = std::ssize(launches);
    now.traffic.depth = depth_of(launches);
  }
  now.graph->run();
  ++now.traffic.graph_launches;
  now.in_graph = std::move(launches);
}

void as_one_graph(FunctionRef<void()> work) {
  if (state().is_recording) return work();
  state().is_recording = true;
  try {
    work();
  } catch (...) {
    issue_recorded();  // The host's state is that of work that has come this far.
    throw;
  }
  std::vector<Launch> launches = end_recording();
  if (!launches.empty()) run_as_graph(std::move(launches));
}

/// As many as the GPU has work queues by default. Each branch needs scratch of its own.
constexpr int branch_count = 8;
constexpr double cost_of_starting = 1e8;

void side_by_side(std::span<const double> costs, FunctionRef<void(Index)> job) {
  State& now = state();
  if (!now.is_recording || now.is_in_branch) {
    for (Index i = 0; i < std::ssize(costs); ++i) job(i);
    return;
  }
  struct Rejoin {
    ~Rejoin() { gpu_pool::enter_branch(0); }
  } const rejoin;
  const Setting in_branch(now.is_in_branch, true);
  const std::vector<int> fork = now.frontier;
  std::vector<int> ends;
  int branch = 0;
  for (const std::vector<Index>& jobs : deal_jobs(costs, branch_count, cost_of_starting)) {
    gpu_pool::enter_branch(++branch);
    now.frontier = fork;
    for (const Index i : jobs) job(i);
    if (now.frontier != fork) ends.insert(ends.end(), now.frontier.begin(), now.frontier.end());
  }
  now.frontier = !now.is_recording ? std::vector<int>() : ends.empty() ? fork : ends;
}

void unless(const std::int32_t* flag, FunctionRef<void()> work) {
  require(state().skip == nullptr, "unless: a GPU's kernels can depend on one flag only");
  const Setting skip(state().skip, flag);
  work();
}

std::function<void()> captured(FunctionRef<void()> work) {
  issue_recorded();
  return [graph = std::make_shared<Graph>(work)] { graph->run(); };
}

void finish() {
  issue_recorded();
  synchronize();
}

std::string card_name() { return properties().name; }

int multiprocessors() { return properties().multiprocessors; }

void upload(void* to, const void* from, Index bytes) {
  State& now = state();
  if (!now.is_recording && now.skip == nullptr) return copy_to_gpu(to, from, bytes);
  const bool was_recording = std::exchange(now.is_recording, true);
  now.uploads.add(now.recorded.size(), from, bytes);
  copy_on_gpu({.to = static_cast<std::byte*>(to), .bytes = bytes});
  if (!was_recording) issue_recorded();
}

void copy_between(void* to, Device to_device, const void* from, Device from_device, Index bytes) {
  require_one_thread();
  if (from_device == Device::cpu) return upload(to, from, bytes);
  if (to_device == Device::cuda) {
    return copy_on_gpu({static_cast<const std::byte*>(from), static_cast<std::byte*>(to), bytes});
  }
  issue_recorded();
  copy_to_host(to, from, bytes);
  ++state().traffic.copies_to_host;
}

void release_after_use(void* data) {
  issue_recorded();
  release(data);
}

void zero(void* data, Index bytes) { copy_on_gpu({.to = static_cast<std::byte*>(data), .bytes = bytes}); }

}  // namespace

void submit(const void* kernel, const LaunchShape& shape, std::span<const std::byte> argument) {
  require_one_thread();
  State& now = state();
  Launch launch{kernel, shape, {argument.begin(), argument.end()}, now.skip};
  if (!now.is_recording) return issue(launch);
  launch.after = std::exchange(now.frontier, {static_cast<int>(now.recorded.size())});
  now.recorded.push_back(std::move(launch));
}

constinit const Queue queue{side_by_side, unless,    as_one_graph,    captured,     finish,
                            check_step,   card_name, multiprocessors, native_stream};

const GpuMemory& memory() {
  static constexpr GpuMemory table{allocate, release_after_use, free_bytes, total_bytes, copy_between, zero};
  properties();
  return table;
}

const Traffic& traffic() { return state().traffic; }

}  // namespace gyre::kernels::cuda
