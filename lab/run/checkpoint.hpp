#pragma once

#include "core/safetensors.hpp"
#include "lab/run/settings.hpp"

namespace gyre::lab {

/// What a checkpoint holds besides tensors.
struct RunState {
  /// With the size of the vocabulary filled in.
  RunSettings settings;
  Vocabulary vocabulary;
  std::string data_fingerprint;
  Index step = 0;
  /// Of the training losses since the last evaluation.
  double loss_sum = 0;
};

/// Atomically. If a weight is not finite, throws Diverged and leaves the file as it was.
void save_checkpoint(const Path& path, const RunState& state, const Transformer& model,
                     const optim::Optimizer& optimizer);

/// Throws Diverged with the step and the first weight that is not finite.
void require_finite_weights(const Transformer& model, Index step);

/// A safetensors file of a transformer's weights, which may be a checkpoint.
class SavedModel {
 public:
  /// Takes a file, or a run's folder.
  explicit SavedModel(const Path& path);

  bool is_checkpoint() const { return state_.has_value(); }
  /// Refuses a file that is no checkpoint.
  const RunState& state() const;

  /// The settings that a run takes over when it starts from these weights. Those of a bare file follow from the
  /// shapes of its tensors.
  Given inherited_settings() const;

  /// A checkpoint's own model, whichever device trained it.
  Transformer model(Device device = Device::cpu) const;
  /// Refuses a missing, surplus, misshapen or non-finite weight, naming it.
  void load_into(const Transformer& model) const;
  void load_into(optim::Optimizer& optimizer) const;

 private:
  safetensors::Reader file_;
  std::optional<RunState> state_;
};

}  // namespace gyre::lab
