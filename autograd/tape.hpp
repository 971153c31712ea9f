#pragma once

#include <functional>
#include <initializer_list>
#include <span>

#include "autograd/var.hpp"
#include "core/function_ref.hpp"

// Reverse-mode differentiation. While `differentiate` runs a loss, each op records its backward on that
// thread's tape, which is then played in reverse. Outside it nothing is recorded, so inference needs no switch.

namespace gyre {

/// Computes a scalar loss and replaces each leaf's gradient with the loss's. Returns the loss.
double differentiate(std::span<const Var> leaves, FunctionRef<Var()> loss);

/// The same for the sum of loss(0) … loss(shards − 1). A thread takes a whole shard forward and backward, so
/// its activations stay in that core's cache. Shards add to a leaf's gradient in turn, in their own order: the
/// sum has the same bits on any number of threads, and needs no copy of the gradients per thread.
double differentiate(std::span<const Var> leaves, Index shards, FunctionRef<Var(Index shard)> loss);

/// The same, with one shard for each element of `losses`, where their losses go. Nothing waits for a GPU.
void differentiate_into(const Tensor& losses, std::span<const Var> leaves, FunctionRef<Var(Index shard)> loss);

/// Runs shards side by side; or one by one, on a GPU and where so few are left that threaded kernels do better.
void for_each_shard(Device device, Index shards, FunctionRef<void(Index shard)> work);
/// How many shards that keeps in memory at once.
Index concurrent_shards(Device device, Index shards);

// What an op needs.

/// Receives the gradient of an op's result, which it may overwrite or pass on.
using Backward = std::function<void(Tensor)>;

/// Whether an op on these inputs will have a backward, and so must save what that reads.
bool any_tracked(std::initializer_list<Var> inputs);

/// Wraps an op's result, and records `backward` if any input is tracked.
Var record(Tensor result, std::initializer_list<Var> inputs, Backward backward);
Var record(Tensor result, std::span<const Var> inputs, Backward backward);

/// Whether the running backward is that of the loss itself, whose gradient is therefore 1.
bool is_backward_of_loss();

/// Where a backward writes a tracked input's gradient: the first writer overwrites, and later ones add.
/// A leaf's slot waits for the earlier shards, so a backward takes it after its other work.
struct GradientSlot {
  Tensor tensor;
  bool accumulate;
};
GradientSlot gradient_slot(const Var& input);

/// Whether the input is a leaf whose slot would not wait, and which no other op will write to.
bool can_finish_gradient(const Var& input);
/// Lets the next shard at such a leaf's gradient, before the running backward ends.
void finish_gradient(const Var& input);

/// Adds to an input's gradient, if it is tracked. A tensor that nothing else holds is taken without a copy.
void add_gradient(const Var& input, Tensor gradient);

}  // namespace gyre
