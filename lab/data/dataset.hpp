#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lab/data/copy_task.hpp"
#include "lab/data/text.hpp"
#include "lab/data/token_files.hpp"
#include "lab/data/vocabulary.hpp"
#include "lab/learner.hpp"

namespace gyre::lab {

enum class Alphabet : std::uint8_t { full, basic };

struct DataSettings {
  /// A text, token files, or the name of a built-in corpus.
  std::string source;
  /// If empty, validation is a folder's validation files, or else the last tenth of the source.
  std::string validation_source;
  Tokenizer tokenizer = Tokenizer::chars;
  Alphabet alphabet = Alphabet::full;
  std::string encoding = default_encoding;
  CopyTask copy;
  /// Of the `ids` tokenizer; GPT-2's by default.
  Index id_count = 50257;
  /// The most that an evaluation reads; 0 for all.
  Index validation_tokens = 0;
  /// Of the `gpt2` tokenizer's files, if not the published ones.
  std::string tokenizer_folder;

  bool is_copy_task() const { return source == "copy"; }
  /// Whether a source is read as token files. `bytes` takes any file as it is.
  bool holds_tokens(const std::string& name) const;
};

/// Whether a source is a corpus's name, and so no path.
bool is_built_in(std::string_view source);

/// A source as the tokenizer gets it: decoded and filtered for `chars`, untouched for `bytes`.
std::string read_source(const std::string& source, const DataSettings& settings);

/// The ids to score a model on: a text's, or those of token files, which must be below `id_count`.
Tokens read_tokens(const std::string& source, const DataSettings& settings, const Vocabulary& vocabulary,
                   Index id_count);

/// A run's texts, before they have ids.
struct Corpus {
  explicit Corpus(const DataSettings& settings);

  /// A SHA-256 that changes with either text.
  std::string fingerprint() const;

  std::string text, validation_text;
};

/// A run's token files.
struct TokenCorpus {
  TokenCorpus(const DataSettings& settings, Index id_count);

  Tokens training;
  std::optional<Tokens> validation;
  /// A SHA-256 of the files' own fingerprints.
  std::string fingerprint;
};

struct Split {
  Tokens tokens;
  /// The positions of the copy task's answer letters, in order.
  std::vector<Index> answers;
};

class Dataset {
 public:
  /// Refuses a split that is too short for one window.
  Dataset(const Corpus& corpus, const Vocabulary& vocabulary, const DataSettings& settings, Index context);
  Dataset(const TokenCorpus& corpus, const DataSettings& settings, Index context);

  const Split& training() const { return training_; }
  const Split& validation() const { return validation_; }

  /// Windows at uniformly random offsets: a pure function of the seed and the step. A rank reads only its
  /// share.
  Batch batch(std::uint64_t seed, Index step, Index sequences, Share share = {}) const;

 private:
  Dataset(Tokens training, std::optional<Tokens> validation, const DataSettings& settings, Index context);

  Tensor answer_weights(std::span<const Index> starts) const;

  Split training_, validation_;
  Index context_;
  float answer_weight_;
};

/// Refuses tokens that are too few for one window, naming them as `what`.
void require_window(const Tokens& tokens, Index context, std::string_view what);

}  // namespace gyre::lab
