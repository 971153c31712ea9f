#pragma once

#include "lab/data/image_set.hpp"
#include "lab/run/saved_tensors.hpp"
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
  /// As a pretrained model's folder may.
  bool lacks_tokenizer() const { return settings.data.tokenizer == Tokenizer::gpt2 && vocabulary.size() == 0; }
};

/// Atomically. If a weight is not finite, throws Diverged and leaves the file as it was.
void save_checkpoint(const Path& path, const RunState& state, const Model& model,
                     const optim::Optimizer& optimizer);

/// Throws Diverged with the step and the first weight that is not finite.
void require_finite_weights(const Model& model, Index step);

/// A model's weights on disk: a checkpoint, a pretrained GPT-2, or a bare safetensors file.
class SavedModel {
 public:
  /// Takes a file, a run's folder or a Hugging Face folder.
  explicit SavedModel(const Path& path);

  const Path& path() const { return path_; }
  const SavedTensors& tensors() const { return tensors_; }
  bool is_bare() const { return !state_; }
  bool is_pretrained() const { return is_pretrained_; }
  /// These three refuse a bare file. A pretrained model has only its sizes, and a vocabulary if its folder has
  /// a tokenizer. Byte pairs are read at the first call of `state` or `vocabulary`.
  const RunSettings& settings() const { return state_so_far().settings; }
  Index step() const { return state_so_far().step; }
  const RunState& state() const;
  /// Refuses a classifier, and a folder without a tokenizer.
  const Vocabulary& vocabulary() const;

  /// The settings that a run takes over when it starts from these weights. Those of a bare file follow from the
  /// shapes of its tensors.
  Given inherited_settings() const;

  /// Its own model, whichever device trained it. The first two refuse the other kind.
  Transformer model(Device device = Device::cpu) const;
  Classifier classifier(Device device = Device::cpu) const;
  std::unique_ptr<Model> any_model(Device device = Device::cpu) const;
  /// Refuses a missing, surplus, misshapen or non-finite weight, naming it. A shorter context takes the first
  /// of the learned positions.
  void load_into(const Model& model) const;
  void load_into(optim::Optimizer& optimizer) const;

 private:
  const RunState& state_so_far() const;

  Path path_;
  bool is_pretrained_;
  SavedTensors tensors_;
  mutable std::optional<RunState> state_;
  /// Takes the model's count of ids.
  mutable std::function<Vocabulary(Index)> unread_vocabulary_;
};

}  // namespace gyre::lab
