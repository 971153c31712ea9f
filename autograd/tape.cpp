#include "autograd/tape.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "autograd/arithmetic.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/turnstile.hpp"

namespace gyre {
namespace {

/// Admits shards to one leaf's gradient, in their order.
struct LeafGate : Turnstile {
  bool is_written = false;
};

/// Tracks and numbers the leaves that it is given, while it lives.
class TrackedLeaves {
 public:
  TrackedLeaves() = default;
  ~TrackedLeaves() {
    for (const Var& leaf : leaves_) {
      leaf.node().tracked = false;
      leaf.node().leaf = -1;
    }
  }
  TrackedLeaves(const TrackedLeaves&) = delete;
  TrackedLeaves& operator=(const TrackedLeaves&) = delete;

  void add(const Var& leaf) {
    require_real("differentiate", leaf);
    const Index place = std::ssize(leaves_);
    require(!leaf.tracked(), "differentiate: leaf {} is listed twice", place);
    leaf.gradient();  // Allocates it before shards share it.
    leaves_.push_back(leaf);
    leaf.node().tracked = true;
    leaf.node().leaf = place;
  }

 private:
  std::vector<Var> leaves_;
};

class Tape;
thread_local Tape* current_tape = nullptr;

/// One shard's ops. It is its thread's tape while it lives.
class Tape {
 public:
  Tape(std::span<LeafGate> gates, Index shard) : gates_(gates), shard_(shard), uses_left_(gates.size()) {
    current_tape = this;
  }
  /// Lets later shards on, also past leaves that this one never used, or after an exception.
  ~Tape() {
    current_tape = nullptr;
    for (const Entry& entry : entries_) entry.result.node().tracked = false;
    for (LeafGate& gate : gates_) gate.leave(shard_);
  }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  void record(const Var& result, std::span<const Var> inputs, Backward backward) {
    entries_.push_back({result, std::move(backward), leaf_uses_.size()});
    result.node().tracked = true;
    for (const Var& input : inputs) {
      if (!input || input.node().leaf < 0) continue;
      leaf_uses_.push_back(input.node().leaf);
      ++uses_left_[input.node().leaf];
    }
  }

  /// Starts from d loss/d loss = 1.
  void play_in_reverse(const Var& loss) {
    Tensor one = loss.value().empty_like();
    fill(one, 1);
    add_gradient(loss, std::move(one));
    while (!entries_.empty()) {
      Entry entry = std::move(entries_.back());
      entries_.pop_back();
      // The result is freed before its backward, and what that saved right after: the next block to be
      // allocated is then one that is still in cache.
      entry.result.node().tracked = false;
      Tensor gradient = std::exchange(entry.result.node().gradient, {});
      is_at_loss_ = &entry.result.node() == &loss.node();
      entry.result = {};
      if (gradient) entry.backward(std::move(gradient));
      for (; leaf_uses_.size() > entry.first_leaf_use; leaf_uses_.pop_back()) {
        if (const Index leaf = leaf_uses_.back(); --uses_left_[leaf] == 0) gates_[leaf].leave(shard_);
      }
    }
  }

  bool is_at_loss() const { return is_at_loss_; }

  bool can_finish(Index leaf) const { return uses_left_[leaf] == 1 && gates_[leaf].is_open(shard_); }
  void finish(Index leaf) { gates_[leaf].leave(shard_); }

  GradientSlot slot_of_leaf(const Var::Node& node) {
    LeafGate& gate = gates_[node.leaf];
    require(gate.enter(shard_), "a backward wrote to leaf {}, which its op did not record", node.leaf);
    return {node.gradient, std::exchange(gate.is_written, true)};
  }

 private:
  struct Entry {
    Var result;
    Backward backward;
    /// Where its inputs start in leaf_uses_.
    std::size_t first_leaf_use;
  };

  std::span<LeafGate> gates_;
  Index shard_;
  std::vector<Entry> entries_;
  std::vector<Index> leaf_uses_;
  std::vector<Index> uses_left_;
  bool is_at_loss_ = false;
};

Tape& tape() {
  require(current_tape != nullptr, "a tracked Var was used outside the thread that computes its loss");
  return *current_tape;
}

void store_loss(const Tensor& place, const Var& loss) {
  require_real("differentiate", loss);
  require(loss.value().size() == 1, "differentiate: the loss must be a scalar, got {}", loss.shape());
  compute_into(place, {kernels::MapOp::scale, loss.value().reshape({}).to(place.device())});
}

/// Threaded kernels scale worse than shards do, so this many shards go side by side even if threads stay idle.
constexpr int shards_worth_idle_threads = 8;

}  // namespace

double differentiate(std::span<const Var> leaves, FunctionRef<Var()> loss) {
  return differentiate(leaves, 1, [&](Index) { return loss(); });
}

double differentiate(std::span<const Var> leaves, Index shards, FunctionRef<Var(Index shard)> loss) {
  require(shards >= 0, "differentiate: shards must not be negative, got {}", shards);
  const bool has_leaf = !leaves.empty() && leaves[0] && leaves[0].value();
  const Tensor losses = Tensor::empty({shards}, DType::f32, has_leaf ? leaves[0].device() : Device::cpu);
  differentiate_into(losses, leaves, loss);
  const std::vector<float> values = losses.values();
  return std::accumulate(values.begin(), values.end(), 0.0);
}

void differentiate_into(const Tensor& losses, std::span<const Var> leaves, FunctionRef<Var(Index shard)> loss) {
  require(current_tape == nullptr, "differentiate: called inside a loss; there are no second derivatives");
  require_f32("differentiate: the losses", losses, {losses.size()});
  TrackedLeaves tracked;
  for (const Var& leaf : leaves) {
    tracked.add(leaf);
    require_beside("differentiate", losses, leaf);
  }

  std::vector<LeafGate> gates(leaves.size());
  for_each_shard(losses.device(), losses.size(), [&](Index shard) {
    Tape shard_tape(gates, shard);
    const Var result = loss(shard);
    store_loss(losses[shard], result);
    shard_tape.play_in_reverse(result);
  });
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!gates[i].is_written) fill(leaves[i].gradient(), 0);
  }
}

void for_each_shard(Device device, Index shards, FunctionRef<void(Index shard)> work) {
  const Index at_once = concurrent_shards(device, shards);
  // One left over would leave every other thread idle, so its kernels take them.
  const Index side_by_side = at_once > 1 ? shards - (shards % at_once == 1 ? 1 : 0) : 0;
  parallel_for(side_by_side, work);
  for (Index shard = side_by_side; shard < shards; ++shard) work(shard);
}

Index concurrent_shards(Device device, Index shards) {
  const int threads = device == Device::cpu ? available_threads() : 1;
  const bool side_by_side = shards >= std::min(threads, shards_worth_idle_threads);
  return std::min<Index>(shards, side_by_side ? threads : 1);
}

bool any_tracked(std::initializer_list<Var> inputs) { return std::ranges::any_of(inputs, &Var::tracked); }

Var record(Tensor result, std::initializer_list<Var> inputs, Backward backward) {
  return record(std::move(result), std::span(inputs), std::move(backward));
}

Var record(Tensor result, std::span<const Var> inputs, Backward backward) {
  Var var(std::move(result));
  if (std::ranges::any_of(inputs, &Var::tracked)) tape().record(var, inputs, std::move(backward));
  return var;
}

bool is_backward_of_loss() { return tape().is_at_loss(); }

GradientSlot gradient_slot(const Var& input) {
  require(input.tracked(), "gradient_slot: the input is not tracked");
  Var::Node& node = input.node();
  if (node.leaf >= 0) return tape().slot_of_leaf(node);
  if (node.gradient) return {node.gradient, true};
  node.gradient = node.value.empty_like();
  return {node.gradient, false};
}

bool can_finish_gradient(const Var& input) {
  return input.node().leaf >= 0 && tape().can_finish(input.node().leaf);
}

void finish_gradient(const Var& input) {
  require(can_finish_gradient(input), "finish_gradient: the input is no leaf on its last use");
  tape().finish(input.node().leaf);
}

void add_gradient(const Var& input, Tensor gradient) {
  if (!input.tracked()) return;
  require(gradient.shape() == input.shape(), "add_gradient: a gradient of {} does not fit a value of {}",
          gradient.shape(), input.shape());
  Var::Node& node = input.node();
  if (node.leaf < 0 && !node.gradient && !gradient.is_shared() && gradient.dtype() == input.dtype()) {
    node.gradient = std::move(gradient);
    return;
  }
  const GradientSlot slot = gradient_slot(input);
  compute_into(slot.tensor, {kernels::MapOp::scale, gradient}, slot.accumulate);
}

}  // namespace gyre
