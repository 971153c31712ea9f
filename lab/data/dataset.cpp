#include "lab/data/dataset.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "lab/data/download.hpp"
#include "lab/data/gzip.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/sha256.hpp"

namespace gyre::lab {
namespace {

std::string read_bytes(const std::string& source, const DataSettings& settings) {
  if (source == "copy") return settings.copy.text();
  if (source == "tinyshakespeare") {
    return fetch({"tinyshakespeare.txt",
                  "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt",
                  "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
                 data_folder());
  }
  if (source == "gcide") {
    const Bytes bytes = read_unzipped(find_packaged("/usr/share/dictd/gcide.dict.dz", "dict-gcide"));
    // Three of its lines are not ASCII.
    return decode(std::string(bytes.begin(), bytes.end()), "latin1", source);
  }
  require(source != "fashion-mnist", "fashion-mnist holds images, which need --model mlp");
  const File file(source, File::Mode::read);
  // Each stage, from bytes to text to ids, holds its input and its output.
  require_memory(2.0 * file.size(), "reading " + source);
  return file.read_to_end();
}

}  // namespace

bool is_built_in(std::string_view source) {
  return source == "copy" || source == "tinyshakespeare" || source == "gcide" || source == "fashion-mnist";
}

bool DataSettings::holds_tokens(const std::string& name) const {
  return tokenizer != Tokenizer::bytes && !is_built_in(name) && names_token_files(name);
}

std::string read_source(const std::string& source, const DataSettings& settings) {
  std::string text = read_bytes(source, settings);
  require(!text.empty(), "{} is empty", source);
  require(settings.tokenizer != Tokenizer::ids,
          "{} is no token file (*.bin), and the tokenizer ids cannot read a text", source);
  if (settings.tokenizer == Tokenizer::bytes) return text;
  try {
    text = decode(text, settings.encoding, source);
  } catch (const InputError& fault) {
    refuse("{}; name the text's encoding with --encoding, or train with --tokenizer bytes", fault.what());
  }
  if (settings.alphabet == Alphabet::basic) text = to_basic_alphabet(text);
  require(!text.empty(), "{} holds no character of the alphabet", source);
  return text;
}

Tokens read_tokens(const std::string& source, const DataSettings& settings, const Vocabulary& vocabulary,
                   Index id_count) {
  if (settings.holds_tokens(source)) return Tokens(TokenFiles(TokenPaths(source).to_evaluate(), id_count));
  return vocabulary.encode(read_source(source, settings), source);
}

Corpus::Corpus(const DataSettings& settings) : text(read_source(settings.source, settings)) {
  const std::string& other = settings.validation_source;
  if (other.empty()) return;
  require(!settings.holds_tokens(other), "{} is a text, so val-data must be one too, and {} is not",
          settings.source, other);
  validation_text = read_source(other, settings);
}

std::string Corpus::fingerprint() const { return sha256(sha256(text) + sha256(validation_text)); }

TokenCorpus::TokenCorpus(const DataSettings& settings, Index id_count) {
  const auto open_files = [&](const std::vector<Path>& paths) {
    TokenFiles files(paths, id_count);
    fingerprint = sha256(fingerprint + files.fingerprint());
    return Tokens(std::move(files));
  };
  const TokenPaths paths(settings.source);
  require(!paths.training.empty(), "{} holds validation files only", settings.source);
  training = open_files(paths.training);
  if (!settings.validation_source.empty()) {
    require(settings.holds_tokens(settings.validation_source),
            "{} holds token ids, so val-data must too, and {} does not", settings.source,
            settings.validation_source);
    validation = open_files(TokenPaths(settings.validation_source).to_evaluate());
  } else if (!paths.validation.empty()) {
    validation = open_files(paths.validation);
  }
}

Dataset::Dataset(Tokens training, std::optional<Tokens> validation, const DataSettings& settings, Index context)
    : training_{std::move(training)},
      context_(context),
      answer_weight_(static_cast<float>(settings.copy.answer_weight)) {
  const std::string is_short = settings.source + " is too short: ";
  if (validation) {
    validation_.tokens = std::move(*validation);
    require_window(validation_.tokens, context,
                   settings.validation_source.empty() ? is_short + "its validation part"
                                                      : settings.validation_source + " is too short: it");
  } else {
    validation_.tokens = training_.tokens.split_off(training_.tokens.size() * 9 / 10);
    require_window(validation_.tokens, context, is_short + "its last tenth, the validation text,");
  }
  require_window(training_.tokens, context, is_short + "it");
  if (settings.validation_tokens > 0)
    validation_.tokens = validation_.tokens.first_windows(settings.validation_tokens, context);
}

Dataset::Dataset(const Corpus& corpus, const Vocabulary& vocabulary, const DataSettings& settings,
                 Index context)
    : Dataset{vocabulary.encode(corpus.text, settings.source),
              settings.validation_source.empty()
                  ? std::nullopt
                  : std::optional(vocabulary.encode(corpus.validation_text, settings.validation_source)),
              settings, context} {
  if (settings.is_copy_task()) {
    const std::string_view text = corpus.text;
    training_.answers = find_answers(text.substr(0, training_.tokens.size()));
    validation_.answers = find_answers(text.substr(training_.tokens.size()));
  }
}

Dataset::Dataset(const TokenCorpus& corpus, const DataSettings& settings, Index context)
    : Dataset(corpus.training, corpus.validation, settings, context) {}

Batch Dataset::batch(std::uint64_t seed, Index step, Index sequences, Share share) const {
  const Random random = Random(seed).fork("batches").fork(step);
  std::vector<Index> starts(sequences);
  for (Index i = 0; i < sequences; ++i) starts[i] = random.below(training_.tokens.size() - context_, i);
  Batch batch{training_.tokens.windows(share.of(starts), context_),
              training_.tokens.windows(share.of(starts), context_, 1),
              {},
              Batch::Whole{share.first(sequences), sequences * context_, 1.0 * sequences * context_}};
  if (answer_weight_ == 1) return batch;
  const Tensor weights = answer_weights(starts);
  batch.weights = weights.slice(share.first(sequences), share.size(sequences));
  batch.whole->weight = std::accumulate(weights.span().begin(), weights.span().end(), 0.0);
  return batch;
}

Tensor Dataset::answer_weights(std::span<const Index> starts) const {
  Tensor weights = Tensor::full({std::ssize(starts), context_}, 1);
  for (Index i = 0; i < std::ssize(starts); ++i) {
    const Index first_target = starts[i] + 1;
    for (auto answer = std::ranges::lower_bound(training_.answers, first_target);
         answer != training_.answers.end() && *answer < first_target + context_; ++answer) {
      weights.span()[i * context_ + *answer - first_target] = answer_weight_;
    }
  }
  return weights;
}

void require_window(const Tokens& tokens, Index context, std::string_view what) {
  require(tokens.whole_windows(context) > 0,
          "{} has {} tokens, and a context of {} needs at least one more than that", what, tokens.size(),
          context);
}

}  // namespace gyre::lab
