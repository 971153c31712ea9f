#include <algorithm>

#include "core/error.hpp"
#include "core/random.hpp"
#include "tests/cuda/twin/twin.hpp"

namespace gyre::kernels::cuda {

struct Graph::Handles {
  std::vector<Launch> launches;
};

Graph::Graph(std::span<const Launch> launches) : handles_(new Handles{{launches.begin(), launches.end()}}) {
  for (int node = 0; node < std::ssize(launches); ++node) {
    for (const int earlier : launches[node].after) {
      if (earlier < 0 || earlier >= node || std::ranges::count(launches[node].after, earlier) > 1) {
        throw Error(fmt::format("node {} of a graph cannot follow node {}", node, earlier));
      }
    }
  }
}

Graph::Graph(FunctionRef<void()> work) : handles_(new Handles) { twin::capture(handles_->launches, work); }

Graph::~Graph() = default;

void Graph::update(Index node, const Launch& launch) {
  handles_->launches.at(node).argument = launch.argument;
  handles_->launches.at(node).skip = launch.skip;
}

// Of the nodes that may start, the settings' order picks one, so a missing dependency changes a result.
void Graph::run() const {
  const std::vector<Launch>& launches = handles_->launches;
  std::vector<bool> is_done(launches.size());
  const Random random(twin::settings().seed);
  for (Index turn = 0; turn < std::ssize(launches); ++turn) {
    std::vector<int> ready;
    for (int node = 0; node < std::ssize(launches); ++node) {
      const bool may_start =
          std::ranges::all_of(launches[node].after, [&](int earlier) { return is_done[earlier]; });
      if (!is_done[node] && may_start) ready.push_back(node);
    }
    const twin::Order order = twin::settings().order;
    const int node = order == twin::Order::ascending    ? ready.front()
                     : order == twin::Order::descending ? ready.back()
                                                        : ready[random.below(std::ssize(ready), turn)];
    enqueue(launches[node].kernel, launches[node].shape, launches[node].argument, launches[node].skip);
    is_done[node] = true;
  }
}

}  // namespace gyre::kernels::cuda
