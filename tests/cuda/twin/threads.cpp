#include "tests/cuda/twin/threads.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "core/error.hpp"
#include "kernels/cuda/ptx.cuh"
#include "tests/cuda/twin/fiber.hpp"
#include "tests/cuda/twin/twin.hpp"

namespace gyre::twin {
namespace {

using kernels::cuda::warp_size;

/// An odd number of cache lines, so that the tops of the stacks do not share a cache set.
constexpr std::size_t stack_bytes = 64 * 1024 + 5 * 64;
constexpr std::size_t guard_bytes = 4096;
constexpr std::byte poison{0xFF};

struct WorkQueue {
  std::vector<std::function<void()>> work;
  /// Where each committed group ends.
  std::vector<std::size_t> ends;
};

struct Thread {
  Fiber fiber;
  Coordinates index, block;
  int rank;
  /// Null once it has ended.
  const char* doing;
  const FunctionRef<bool()>* condition;
  std::array<WorkQueue, 3> queues;
  std::unique_ptr<std::byte[]> stack;
};

struct Meeting {
  int arrived = 0;
  Execute execute = nullptr;
  std::array<void*, 128> operands;
};

struct Barrier {
  int arrived = 0, expected = 0;
  /// For each warp of the cluster, the lanes that wait.
  std::vector<std::uint32_t> waiting;
};

struct Warp {
  /// The lanes that can run, and those that wait for a condition.
  std::uint32_t ready = ~0U, polling = 0;
  /// Its own, and that of the warpgroup which it leads.
  Meeting meeting, group_meeting;
};

struct Block {
  struct alignas(1024) Memory {
    std::array<std::byte, guard_bytes + 228 * 1024 + guard_bytes> bytes;
  };
  std::unique_ptr<Memory> memory = std::make_unique<Memory>();
  std::array<Barrier, cluster_barrier + 1> barriers;
};

/// The cluster that is running. Threads and warps are numbered through all its blocks.
struct Cluster {
  const Kernel* kernel;
  const void* argument;
  const int* skip;
  kernels::cuda::LaunchShape shape;
  Order order;
  std::minstd_rand random;

  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Block> blocks;
  unsigned running = 0;
  Fiber host;
  const char* problem = nullptr;
} cluster;

Thread& running_thread() { return cluster.threads[cluster.running]; }
Warp& running_warp() { return cluster.warps[cluster.running / warp_size]; }
std::uint32_t running_lane() { return 1U << cluster.running % warp_size; }

void resume(Fiber* from, unsigned index) {
  cluster.running = index;
  Thread& thread = running_thread();
  place.thread = thread.index;
  place.block = thread.block;
  place.rank = thread.rank;
  switch_fiber(from, &thread.fiber);
}

unsigned next_thread_of(unsigned warp) {
  const std::uint32_t ready = cluster.warps[warp].ready;
  return warp * warp_size +
         (cluster.order == Order::descending ? std::bit_width(ready) - 1 : std::countr_zero(ready));
}

bool can_run(unsigned index) {
  Warp& warp = cluster.warps[index];
  for (std::uint32_t lanes = warp.polling; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (!(*cluster.threads[index * warp_size + lane].condition)()) continue;
    warp.polling ^= 1U << lane;
    warp.ready |= 1U << lane;
  }
  return warp.ready != 0;
}

/// Hands over to the warp that the order picks, or to the host if none can run.
void choose_warp(Fiber* from) {
  const std::size_t count = cluster.warps.size();
  const std::size_t first = cluster.order == Order::shuffled ? cluster.random() : 0;
  for (std::size_t i = 0; i < count; ++i) {
    const unsigned warp = cluster.order == Order::descending ? count - 1 - i : (first + i) % count;
    if (can_run(warp)) return resume(from, next_thread_of(warp));
  }
  switch_fiber(from, &cluster.host);
}

void suspend(const char* doing) {
  Thread& thread = running_thread();
  thread.doing = doing;
  running_warp().ready &= ~running_lane();
  if (running_warp().ready == 0) return choose_warp(&thread.fiber);
  resume(&thread.fiber, next_thread_of(cluster.running / warp_size));
}

void run_thread() {
  cluster.kernel->run(cluster.argument, cluster.skip);
  suspend(nullptr);
}

std::span<std::byte> guarded_shared_memory(int rank) {
  return std::span(cluster.blocks[rank].memory->bytes).first(cluster.shape.shared_bytes + 2 * guard_bytes);
}

void start_cluster(const Coordinates& first_block) {
  const kernels::cuda::LaunchShape& shape = cluster.shape;
  for (Warp& warp : cluster.warps) {
    warp.ready = ~0U;
    warp.polling = warp.meeting.arrived = warp.group_meeting.arrived = 0;
  }
  for (int rank = 0; rank < shape.cluster; ++rank) {
    std::ranges::fill(guarded_shared_memory(rank), poison);
    for (Barrier& barrier : cluster.blocks[rank].barriers) barrier.arrived = 0;
    for (int index = 0; index < shape.threads; ++index) {
      Thread& thread = cluster.threads[rank * shape.threads + index];
      if (!thread.stack) thread.stack = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
      thread.fiber.prepare({thread.stack.get(), stack_bytes}, run_thread);
      thread.index = {static_cast<unsigned>(index), 0, 0};
      thread.block = {first_block.x + rank, first_block.y, first_block.z};
      thread.rank = rank;
      for (WorkQueue& queue : thread.queues) {
        queue.work.clear();
        queue.ends.clear();
      }
    }
  }
}

/// Empty if the cluster has ended well.
std::string what_went_wrong() {
  if (cluster.problem != nullptr) return fmt::format("thread {}: {}", place.thread.x, cluster.problem);
  std::map<std::string, int> stuck;
  for (const Thread& thread : std::span(cluster.threads).first(cluster.warps.size() * warp_size)) {
    if (thread.doing != nullptr) ++stuck[thread.doing];
  }
  std::string report;
  for (const auto& [what, count] : stuck) {
    report += fmt::format("{} {} threads wait at {}", report.empty() ? "deadlock:" : ",", count, what);
  }
  for (int rank = 0; rank < cluster.shape.cluster && report.empty(); ++rank) {
    static const std::vector<std::byte> untouched(guard_bytes, poison);
    const std::span<std::byte> memory = guarded_shared_memory(rank);
    if (!std::equal(untouched.begin(), untouched.end(), memory.data()) ||
        !std::equal(untouched.begin(), untouched.end(), memory.last(guard_bytes).data())) {
      report = "wrote outside its shared memory";
    }
  }
  return report;
}

}  // namespace

void run_grid(const Kernel& kernel, const kernels::cuda::LaunchShape& shape, const void* argument,
              const int* skip) {
  cluster.kernel = &kernel;
  cluster.argument = argument;
  cluster.skip = skip;
  cluster.shape = shape;
  cluster.order = settings().order;
  cluster.random.seed(settings().seed + 1);
  cluster.problem = nullptr;
  cluster.threads.resize(std::max<std::size_t>(cluster.threads.size(), shape.cluster * shape.threads));
  cluster.blocks.resize(std::max<std::size_t>(cluster.blocks.size(), shape.cluster));
  cluster.warps.resize(shape.cluster * shape.threads / warp_size);
  const Coordinates grid{static_cast<unsigned>(shape.blocks.x), static_cast<unsigned>(shape.blocks.y),
                         static_cast<unsigned>(shape.blocks.z)};
  place.grid_size = grid;
  place.cluster_size = shape.cluster;
  place.block_size = {static_cast<unsigned>(shape.threads), 1, 1};

  std::vector<unsigned> turns(grid.x * grid.y * grid.z / shape.cluster);
  std::iota(turns.begin(), turns.end(), 0);
  if (cluster.order == Order::descending) std::reverse(turns.begin(), turns.end());
  if (cluster.order == Order::shuffled) std::shuffle(turns.begin(), turns.end(), cluster.random);
  for (const unsigned turn : turns) {
    const unsigned block = turn * shape.cluster;
    start_cluster({block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y});
    choose_warp(&cluster.host);
    if (const std::string problem = what_went_wrong(); !problem.empty()) {
      throw Error(fmt::format("block {}, {}, in {}", block, problem, kernel.name));
    }
  }
}

void fail(const char* problem) {
  cluster.problem = problem;
  switch_fiber(&running_thread().fiber, &cluster.host);
  std::abort();
}

std::span<std::byte> shared_memory(int rank) {
  check(rank >= 0 && rank < cluster.shape.cluster, "no such block in the cluster");
  return guarded_shared_memory(rank).subspan(guard_bytes, cluster.shape.shared_bytes);
}

void check_shared(const void* pointer, std::size_t bytes, std::size_t alignment) {
  const std::span<std::byte> memory = shared_memory();
  const auto offset =
      reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(memory.data());
  check(offset <= memory.size() && bytes <= memory.size() - offset, "an address outside shared memory");
  check((offset & (alignment - 1)) == 0, "a misaligned address in shared memory");
}

void together(const char* instruction, int threads, Execute execute, void* operands) {
  const unsigned member = place.thread.x & (threads - 1);
  Warp* const first = &cluster.warps[(cluster.running - member) / warp_size];
  Meeting& meeting = threads == warp_size ? first->meeting : first->group_meeting;
  if (meeting.arrived == 0) meeting.execute = execute;
  check(meeting.execute == execute, "threads that must act together reached different instructions");
  meeting.operands[member] = operands;
  if (++meeting.arrived < threads) return suspend(instruction);
  meeting.arrived = 0;
  execute(meeting.operands.data());
  for (Warp& warp : std::span(first, threads / warp_size)) warp.ready = ~0U;
  if (threads > warp_size || (cluster.order == Order::shuffled && cluster.random() % 8 == 0)) {
    choose_warp(&running_thread().fiber);
  }
}

void arrive(int barrier, int threads, bool wait) {
  check(barrier >= 0 && barrier <= cluster_barrier && threads % warp_size == 0, "no such barrier");
  Barrier& state = cluster.blocks[barrier == cluster_barrier ? 0 : place.rank].barriers[barrier];
  if (state.arrived == 0) {
    state.expected = threads;
    state.waiting.assign(cluster.warps.size(), 0);
  }
  check(state.expected == threads, "threads disagree on a barrier's count");
  if (++state.arrived == threads) {
    state.arrived = 0;
    for (std::size_t warp = 0; warp < cluster.warps.size(); ++warp)
      cluster.warps[warp].ready |= state.waiting[warp];
    choose_warp(&running_thread().fiber);
  } else if (wait) {
    state.waiting[cluster.running / warp_size] |= running_lane();
    suspend("a barrier");
  }
}

void wait_until(const char* what, FunctionRef<bool()> condition) {
  if (condition()) return;
  running_thread().condition = &condition;
  running_warp().polling |= running_lane();
  suspend(what);
}

void defer(Queue queue, std::function<void()> work) {
  running_thread().queues[static_cast<int>(queue)].work.push_back(std::move(work));
}

void commit(Queue queue) {
  WorkQueue& state = running_thread().queues[static_cast<int>(queue)];
  state.ends.push_back(state.work.size());
}

void complete(Queue queue, int pending) {
  WorkQueue& state = running_thread().queues[static_cast<int>(queue)];
  if (std::ssize(state.ends) <= pending) return;
  const auto done = static_cast<std::ptrdiff_t>(state.ends.end()[-1 - pending]);
  std::for_each_n(state.work.begin(), done, [](const auto& work) { work(); });
  state.work.erase(state.work.begin(), state.work.begin() + done);
  state.ends.erase(state.ends.begin(), state.ends.end() - pending);
  for (std::size_t& end : state.ends) end -= done;
}

}  // namespace gyre::twin
