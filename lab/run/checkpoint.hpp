#pragma once

#include "core/safetensors.hpp"
#include "lab/data/image_set.hpp"
#include "lab/run/settings.hpp"
#include "models/classifier.hpp"

namespace gyre::lab {

/// What a checkpoint holds besides tensors.
struct RunState {
  RunSettings settings;
  Vocabulary vocabulary{Tokenizer::chars, {}};
  std::string data_fingerprint;
  Index step = 0;
  /// Of the training losses since the last evaluation.
  double loss_sum = 0;
  ImageFormat images;

  /// Gives the settings the sizes that the data decides.
  void size_the_model();
};

/// Atomically. If a weight is not finite, throws Diverged and leaves the file as it was.
void save_checkpoint(const Path& path, const RunState& state, const Model& model,
                     const optim::Optimizer& optimizer);

/// Throws Diverged with the step and the first weight that is not finite.
void require_finite_weights(const Model& model, Index step);

/// A safetensors file of a model's weights, which may be a checkpoint.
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

  /// A checkpoint's own model, whichever device trained it. The first two refuse the other kind.
  Transformer model(Device device = Device::cpu) const;
  Classifier classifier(Device device = Device::cpu) const;
  std::unique_ptr<Model> any_model(Device device = Device::cpu) const;
  /// Refuses a missing, surplus, misshapen or non-finite weight, naming it.
  void load_into(const Model& model) const;
  void load_into(optim::Optimizer& optimizer) const;

 private:
  safetensors::Reader file_;
  std::optional<RunState> state_;
};

}  // namespace gyre::lab
