#include "lab/run/task.hpp"

#include "core/error.hpp"
#include "lab/run/diagnostics.hpp"
#include "lab/run/memory_estimate.hpp"
#include "lab/support/terminal.hpp"
#include "lab/tools/parity.hpp"

namespace gyre::lab {
namespace {

Device verified_device(const RunSettings& settings) {
  return verified(settings.device, settings.precision, settings.optimizer.optimizer);
}

void adopt_fingerprint(RunState& state, const std::string& fingerprint) {
  const DataSettings& data = state.settings.data;
  require(state.data_fingerprint.empty() || fingerprint == state.data_fingerprint,
          "cannot resume: the data in {}{} is not the saved run's", data.source,
          data.validation_source.empty() ? "" : " or " + data.validation_source);
  state.data_fingerprint = fingerprint;
}

class TextTask final : public Task {
 public:
  TextTask(const RunSettings& settings, Seed seed, const Ranks& ranks, Dataset data)
      : Task(settings, ranks), data_(std::move(data)), model_(settings.model, seed, verified_device(settings)) {
    // A GPU's kernels refuse some sizes, and must do so before the run has written anything.
    if (model_.device() == Device::cuda) model_.logits(Tensor::of_ids({1, 1}, {0}));
  }

  const Model& model() const override { return model_; }
  Batch batch(std::uint64_t seed, Index step, Index size) const override {
    return data_.batch(seed, step, size, ranks().share());
  }
  Metrics diagnose(DType precision) const override {
    return lab::diagnose(model_, data_.validation(), precision, ranks());
  }
  std::string summary() const override {
    return fmt::format("{} training tokens, {} validation tokens, {} symbols",
                       format_count(data_.training().tokens.size()),
                       format_count(data_.validation().tokens.size()), model_.config().vocabulary);
  }

 private:
  Dataset data_;
  Transformer model_;
};

class ImageTask final : public Task {
 public:
  ImageTask(const RunSettings& settings, Seed seed, const Ranks& ranks, ImageSet data,
            const ImageFormat& format)
      : Task(settings, ranks),
        data_(std::move(data)),
        format_(format),
        model_(settings.classifier, seed, verified_device(settings)) {}

  const Model& model() const override { return model_; }
  Batch batch(std::uint64_t seed, Index step, Index size) const override {
    const Share share = ranks().share();
    Batch part = format_.batch(data_.training(), share.of(data_.draw(seed, step, size)));
    part.whole = {share.first(size), size, 1.0 * size};
    return part;
  }
  Metrics diagnose(DType precision) const override {
    return lab::diagnose(model_, data_.validation(), format_, precision, ranks());
  }
  std::string summary() const override {
    return fmt::format("{} training images, {} validation images, {} values each, {} classes",
                       format_count(data_.training().size()), format_count(data_.validation().size()),
                       format_count(format_.features), format_.classes);
  }

 private:
  ImageSet data_;
  ImageFormat format_;
  Classifier model_;
};

Dataset open_token_files(RunState& state, Encoding encoding) {
  const DataSettings& data = state.settings.data;
  require(encoding == Encoding::keep || data.tokenizer != Tokenizer::chars,
          "{} holds token ids, and the chars tokenizer needs a text; leave out --tokenizer", data.source);
  if (encoding == Encoding::fit)
    state.vocabulary = Vocabulary::of_data(data.tokenizer, {}, data.tokenizer_folder);
  state.size_the_model();
  const TokenCorpus corpus(data, state.settings.model.vocabulary);
  adopt_fingerprint(state, corpus.fingerprint);
  return {corpus, data, state.settings.model.context};
}

Dataset read_text(RunState& state, Encoding encoding) {
  const RunSettings& settings = state.settings;
  if (settings.data.holds_tokens(settings.data.source)) return open_token_files(state, encoding);
  const Corpus corpus(settings.data);
  adopt_fingerprint(state, corpus.fingerprint());
  if (encoding == Encoding::fit)
    state.vocabulary = Vocabulary::of_data(settings.data.tokenizer, {corpus.text, corpus.validation_text},
                                           settings.data.tokenizer_folder);
  state.size_the_model();
  return {corpus, state.vocabulary, settings.data, settings.model.context};
}

std::unique_ptr<Task> text_task(RunState& state, Encoding encoding, Seed seed, const Ranks& ranks) {
  return std::make_unique<TextTask>(state.settings, seed, ranks, read_text(state, encoding));
}

std::unique_ptr<Task> image_task(RunState& state, Encoding encoding, Seed seed, const Ranks& ranks) {
  const DataSettings& data = state.settings.data;
  ImageSet images(data);
  adopt_fingerprint(state, images.fingerprint());
  if (encoding == Encoding::fit) state.images = images.fit_format();
  state.images.require_fit(images.training(), data.source);
  state.images.require_fit(images.validation(),
                           data.validation_source.empty() ? data.source : data.validation_source);
  state.size_the_model();
  return std::make_unique<ImageTask>(state.settings, seed, ranks, std::move(images), state.images);
}

}  // namespace

Task::Task(const RunSettings& settings, const Ranks& ranks)
    : ranks_(ranks), memory_estimate_(require_room(settings, ranks)) {}

std::unique_ptr<Task> make_task(RunState& state, Encoding encoding, Seed seed, const Ranks& ranks) {
  return (state.settings.has_images() ? image_task : text_task)(state, encoding, seed, ranks);
}

std::string data_fingerprint(const RunSettings& settings) {
  if (settings.has_images()) return ImageSet(settings.data).fingerprint();
  RunState state{settings};
  // Such a run takes its model's tokenizer, so the published one need not be at hand.
  if (state.lacks_tokenizer() && !settings.init.empty()) {
    if (const SavedModel init(settings.init); !init.is_bare()) state.vocabulary = init.state().vocabulary;
  }
  read_text(state, state.vocabulary.size() > 0 ? Encoding::keep : Encoding::fit);
  return state.data_fingerprint;
}

}  // namespace gyre::lab
