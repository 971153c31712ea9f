#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/parameter.hpp"
#include "kernels/fused_step.hpp"

namespace gyre::optim {

/// For a caller that keeps the state itself: a parameter's f32 buffer of that key and shape, zero at first.
using Lender = std::function<Tensor(const std::string& parameter, const std::string& key, const Shape& shape)>;

/// What lasts from step to step for one parameter.
struct Slot {
  /// The parameter under its matrix view: [matrices, rows, cols].
  Tensor weight;
  // As the parameter has them.
  std::string name;
  Index first_axis = 1;
  std::vector<LogitRows> logit_rows;
  MatrixView per_head;
  LogitFactor logit_factor;
  /// Keyed "stage.buffer". All of it is checkpointed.
  std::map<std::string, Tensor, std::less<>> state;
  Lender lender;

  /// Creates a buffer of zeros or takes the lender's, for a stage's `start`. Refuses a key that is taken.
  void add(const std::string& key, const Shape& shape);
  /// A buffer that a stage's `start` created.
  const Tensor& operator[](std::string_view key) const;
};

/// One parameter's step, on its way through the stages.
struct Update {
  /// Shaped as the weight. Stages only read it.
  Tensor gradient;
  /// The gradient at first; the weight will move by −rate · scale · direction.
  Tensor direction;
  float scale = 1;
  /// The recipe's rate, times the schedule's factor.
  float rate;
  /// The schedule's factor alone, for a stage with a rate of its own.
  float schedule_factor;
  /// From 1.
  Index step;
  /// Of the matrix products.
  DType precision;
  /// Where a stage has split the weight into scales and directions: the gradient of the scales.
  Tensor scale_gradient;

  /// Makes `direction` safe to overwrite, and returns what it was. A stage computes `direction` from that, in
  /// place unless it was the gradient or a buffer.
  Tensor rewrite_direction();
};

/// Part of a weight, as [matrices, rows, cols], and the largest spectral norm that each may have.
struct Limit {
  Tensor matrices;
  float cap;
};

/// One idea of an optimizer. Stages keep nothing themselves: parameters pass through them on many threads.
struct Stage {
  std::string name;
  /// Creates the stage's buffers. Optional, and leaves the weight alone.
  std::function<void(Slot&)> start;
  /// Moves the weight into the set that the stage keeps it in, and derives its buffers from it. Optional.
  std::function<void(Slot&)> project;
  std::function<void(Slot&, Update&)> apply;
  /// About how many matrix products `apply` runs. Threads share out the parameters by this.
  int products = 0;
  /// Writes what `apply` would do into a fused step (fusion.hpp). Optional: a recipe with a stage that lacks it
  /// always runs stage by stage.
  std::function<void(const Slot&, Update&, kernels::FusedStep&)> describe;
  /// Whether `apply` needs the peaks of the slot's logit rows.
  bool reads_logits = false;
  /// In place of `apply`: what the stage holds the weight to. One kernel enforces the limits of all parameters,
  /// after every other stage.
  std::function<std::vector<Limit>(const Slot&)> limits;
};

/// An optimizer for one kind of parameter.
struct Recipe {
  std::string name;
  float rate;
  /// Takes a projection head by head instead of whole.
  bool per_head = false;
  std::vector<Stage> stages;
  /// Takes the q, k and v of a fused projection apart.
  bool per_projection = false;

  MatrixView view_of(const Parameter& parameter) const;
  /// Whether a stage keeps the weight within a set.
  bool is_bounded() const;
  /// Refuses a name that no stage has.
  void insert_before(std::string_view stage_name, Stage stage);
};

}  // namespace gyre::optim
