#include "lab/tools/sample.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "lab/data/byte_pairs.hpp"
#include "lab/support/finite.hpp"

namespace gyre::lab {
namespace {

void keep_last(std::vector<std::int32_t>& ids, Index count) {
  if (std::ssize(ids) > count) ids.erase(ids.begin(), ids.end() - count);
}

std::int32_t first_token(const Vocabulary& vocabulary) {
  for (const std::string_view start : {end_of_text, "\n"}) {
    for (std::int32_t id = 0; id < vocabulary.size(); ++id) {
      if (vocabulary.decode(id) == start) return id;
    }
  }
  refuse("this model knows no newline to start from; give it a --prompt");
}

}  // namespace

std::vector<std::int32_t> ids_of(const Tokens& tokens) {
  const Tensor ids = tokens.windows(std::vector<Index>{0}, tokens.size());
  return {ids.span<std::int32_t>().begin(), ids.span<std::int32_t>().end()};
}

std::vector<std::int32_t> encode_prompt(std::string_view prompt, const SavedModel& model) {
  const Vocabulary& vocabulary = model.vocabulary();
  const DataSettings& data = model.settings().data;
  require(data.tokenizer != Tokenizer::ids,
          "this model was trained with the tokenizer ids, which has no text for them");
  std::string text(prompt);
  if (data.tokenizer == Tokenizer::chars) text = decode(text, default_encoding, "the prompt");
  if (std::string bytes = text; data.tokenizer == Tokenizer::gpt2)
    require(take_characters(bytes, true) == text, "the prompt is not valid UTF-8");
  if (data.alphabet == Alphabet::basic) text = fold_case_and_quotes(text);
  if (text.empty()) return {first_token(vocabulary)};
  return ids_of(vocabulary.encode(text, "the prompt"));
}

// The shares lie from the likeliest token down. Most draws fall among the first few, so only those are sorted.
std::int32_t choose_token(std::span<const float> logits, const SampleOptions& options, double draw) {
  const auto likeliest = static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
  if (options.temperature == 0) return likeliest;
  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  Index sorted = 0;
  const auto sort_up_to = [&](Index count) {
    const auto first = ids.begin() + std::exchange(sorted, std::min(count, std::ssize(ids)));
    std::partial_sort(first, ids.begin() + sorted, ids.end(), [&](std::int32_t a, std::int32_t b) {
      return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
    });
  };
  if (options.top_k > 0) {
    sort_up_to(options.top_k);
    ids.resize(sorted);
  }

  const auto odds = [&](std::int32_t id) {
    return std::exp((double{logits[id]} - logits[likeliest]) / options.temperature);
  };
  double total = 0;
  for (const std::int32_t id : ids) total += odds(id);
  double rest = draw * total;
  for (Index i = 0; i + 1 < std::ssize(ids); ++i) {
    if (i == sorted) sort_up_to(16 * (sorted + 4));
    rest -= odds(ids[i]);
    if (rest < 0) return ids[i];
  }
  return ids.back();
}

void generate(const Transformer& model, std::vector<std::int32_t> prompt, const SampleOptions& options,
              FunctionRef<void(std::int32_t)> emit) {
  const Index context = model.config().context;
  const Random random = Random(options.seed).fork("sample");
  const PackedWeights packed = model.parameters().pack(options.precision, Passes::forward);
  std::vector<KeyValueCache> cache = model.new_cache(1, options.precision);
  std::vector<std::int32_t> window = std::move(prompt);
  keep_last(window, context);

  for (Index i = 0; i < options.tokens; ++i) {
    if (std::ssize(window) > context) {
      keep_last(window, ceil_div(context, 2));
      for (KeyValueCache& block : cache) block.length = 0;
    }
    const std::vector<std::int32_t> unseen(window.begin() + cache.front().length, window.end());
    const Var features = model.features(Tensor::of_ids({1, std::ssize(unseen)}, unseen),
                                        {.precision = options.precision, .cache = &cache});
    const Var latest(features.value()[0].slice(std::ssize(unseen) - 1, 1));
    const Tensor last = linear(latest, model.head(), {.dtype = DType::f32}).value().to(Device::cpu);
    if (!is_finite(last)) throw Diverged("the model's logits are not finite");
    window.push_back(choose_token(last.span(), options, random.uniform(i)));
    emit(window.back());
  }
}

}  // namespace gyre::lab
