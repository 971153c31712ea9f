#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/parameter.hpp"
#include "kernels/flow.hpp"
#include "optim/peers.hpp"
#include "optim/stage.hpp"

namespace gyre::optim {

/// The recipe for each role.
using Routes = std::map<Role, Recipe>;

struct OptimizerOptions {
  /// Of the matrix products. State and weights are always f32.
  DType precision = DType::f32;
  /// The largest norm of all the gradients together; 0 for no clipping.
  float clip = 0;
  /// With these, a step is on the sum of their gradients. Each parameter has an owner, which alone steps it and
  /// then sends it to the rest. They must outlive the optimizer.
  const Peers* peers = nullptr;
  /// Holds the state as it is after that many steps. Its caller answers for the bounds of the weights.
  Lender lender;
  Index steps_taken = 0;
};

/// Sends each parameter through the recipe for its role.
class Optimizer {
 public:
  /// Leaves the weights alone. Refuses a parameter whose role has no route, and one that is listed twice.
  /// The state lives on the parameters' device.
  Optimizer(const std::vector<Parameter>& parameters, Routes routes, OptimizerOptions options = {});

  /// Whether a recipe holds weights within a set, as Dervish's does. It then needs `project` or `restore`
  /// before the first step.
  bool is_bounded() const;
  /// Moves the weights into that set. Returns the largest change of a matrix, relative to its Frobenius norm.
  double project();
  /// Whether a stage needs the peaks of Parameter::logit_rows at each step.
  bool reads_logits() const;

  /// Moves every parameter against its gradient, with all rates multiplied by the schedule's factor. If a
  /// gradient is not finite, throws Diverged with its name and changes nothing.
  void step(float schedule_factor = 1);

  /// `step` in two halves, so that a GPU can take many steps before the host waits for it. The first step with
  /// a gradient or one of its f32 `losses` not finite changes nothing, and nor do those after it. Finishing
  /// then throws Diverged, and counts only the steps before it as taken. Peers must give the same losses.
  void queue_step(float schedule_factor, const Tensor& losses = {});
  void finish_steps();
  /// The first half, for a caller that has itself found the gradients finite. It allows no clipping or peers.
  void queue_unchecked_step(float schedule_factor);

  Index steps_taken() const { return steps_taken_; }
  /// The norm of all the gradients at the last step, before clipping.
  double gradient_norm() const { return gradient_norm_; }
  const Recipe& recipe_of(Role role) const { return routes_.at(role); }

  /// Brings each peer's buffers up to date with their owners'. Peers call this together, before `state`.
  void gather_state();
  /// Every buffer, in place, keyed "parameter.stage.buffer".
  std::map<std::string, Tensor> state() const;
  /// Copies in what `state` gave after that many steps. Refuses a missing, surplus or misshapen buffer.
  void restore(const std::map<std::string, Tensor>& state, Index steps_taken);

 private:
  struct Member {
    Parameter parameter;
    Slot slot;
    int owner = 0;
  };

  kernels::Verdict* verdict() const { return reinterpret_cast<kernels::Verdict*>(verdict_.address()); }
  bool owns(const Member& member) const {
    return options_.peers == nullptr || member.owner == options_.peers->rank();
  }
  void choose_owners();
  std::vector<Owned> owned(Tensor Parameter::* part) const;
  /// Sums the peers' gradients at their owners, and gives every peer the norms of the sums.
  Tensor sum_gradients() const;
  Tensor clipped(const Tensor& gradient) const;
  Update update_of(const Member& member, float schedule_factor) const;
  void step_member(Member& member, float schedule_factor) const;
  /// The member's step in one piece, if its recipe has that form and the backend takes it.
  std::optional<kernels::FusedStep> fused_step(const Member& member, float schedule_factor) const;
  void step_members(float schedule_factor);
  void require_ready(float schedule_factor) const;

  Routes routes_;
  OptimizerOptions options_;
  std::vector<Member> members_;
  std::vector<double> costs_;
  std::vector<kernels::Cap> caps_;
  Device device_;
  /// The bytes of a kernels::Verdict, on the device.
  Tensor verdict_;
  bool is_inside_bounds_ = false;
  bool is_state_gathered_ = true;
  Index steps_taken_ = 0;
  double gradient_norm_ = 0;
};

}  // namespace gyre::optim
