#include "lab/data/dataset.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/download.hpp"
#include "lab/support/machine.hpp"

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
  require(source != "fashion-mnist", "fashion-mnist holds images, which need --model mlp");
  const File file(source, File::Mode::read);
  // Each stage, from bytes to text to ids, holds its input and its output.
  require_memory(2.0 * file.size(), "reading " + source);
  return file.read_to_end();
}

}  // namespace

bool is_built_in(std::string_view source) {
  return source == "copy" || source == "tinyshakespeare" || source == "fashion-mnist";
}

std::string read_source(const std::string& source, const DataSettings& settings) {
  std::string text = read_bytes(source, settings);
  require(!text.empty(), "{} is empty", source);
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

Corpus::Corpus(const DataSettings& settings) : text(read_source(settings.source, settings)) {
  if (!settings.validation_source.empty()) validation_text = read_source(settings.validation_source, settings);
}

std::string Corpus::fingerprint() const { return sha256(sha256(text) + sha256(validation_text)); }

Dataset::Dataset(const Corpus& corpus, const Vocabulary& vocabulary, const DataSettings& settings,
                 Index context)
    : training_{vocabulary.encode(corpus.text, settings.source)},
      context_(context),
      answer_weight_(static_cast<float>(settings.copy.answer_weight)) {
  if (settings.validation_source.empty()) {
    validation_.tokens = training_.tokens.split_off(training_.tokens.size() * 9 / 10);
    require_window(validation_.tokens, context,
                   fmt::format("{} is too short: its last tenth, the validation text,", settings.source));
  } else {
    validation_.tokens = vocabulary.encode(corpus.validation_text, settings.validation_source);
    require_window(validation_.tokens, context, settings.validation_source + " is too short: it");
  }
  require_window(training_.tokens, context, settings.source + " is too short: it");
  if (settings.is_copy_task()) {
    const std::string_view text = corpus.text;
    training_.answers = find_answers(text.substr(0, training_.tokens.size()));
    validation_.answers = find_answers(text.substr(training_.tokens.size()));
  }
}

Batch Dataset::batch(std::uint64_t seed, Index step, Index sequences) const {
  const Random random = Random(seed).fork("batches").fork(step);
  std::vector<Index> starts(sequences);
  for (Index i = 0; i < sequences; ++i) starts[i] = random.below(training_.tokens.size() - context_, i);
  return {training_.tokens.windows(starts, context_), training_.tokens.windows(starts, context_, 1),
          answer_weight_ == 1 ? Tensor() : answer_weights(starts)};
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
