#include "lab/tools/sample.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "lab/support/finite.hpp"

namespace gyre::lab {
namespace {

void keep_last(std::vector<std::int32_t>& ids, Index count) {
  if (std::ssize(ids) > count) ids.erase(ids.begin(), ids.end() - count);
}

}  // namespace

std::vector<std::int32_t> encode_prompt(std::string_view prompt, const RunState& run) {
  const DataSettings& data = run.settings.data;
  require(data.tokenizer != Tokenizer::ids,
          "this model was trained with the tokenizer ids, which has no text for them");
  std::string text(prompt);
  if (data.tokenizer == Tokenizer::chars) text = decode(text, default_encoding, "the prompt");
  if (data.alphabet == Alphabet::basic) text = fold_case_and_quotes(text);
  if (text.empty()) {
    for (std::int32_t id = 0; id < run.vocabulary.size(); ++id) {
      if (run.vocabulary.decode(id) == "\n") return {id};
    }
    refuse("this model knows no newline to start from; give it a --prompt");
  }
  const Tokens tokens = run.vocabulary.encode(text, "the prompt");
  const Tensor ids = tokens.windows(std::vector<Index>{0}, tokens.size());
  return {ids.span<std::int32_t>().begin(), ids.span<std::int32_t>().end()};
}

std::int32_t choose_token(std::span<const float> logits, const SampleOptions& options, double draw) {
  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](std::int32_t id) { return logits[id]; });
  if (options.temperature == 0) return ids.front();
  if (options.top_k > 0 && options.top_k < std::ssize(ids)) ids.resize(options.top_k);

  std::vector<double> cumulative(ids.size());
  double total = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    total += std::exp((double{logits[ids[i]]} - logits[ids.front()]) / options.temperature);
    cumulative[i] = total;
  }
  return ids[std::upper_bound(cumulative.begin(), cumulative.end() - 1, draw * total) - cumulative.begin()];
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
    const Var logits = model.logits(Tensor::of_ids({1, std::ssize(unseen)}, unseen),
                                    {.precision = options.precision, .cache = &cache});
    const Tensor last = logits.value()[0][std::ssize(unseen) - 1].to(Device::cpu);
    if (!is_finite(last)) throw Diverged("the model's logits are not finite");
    window.push_back(choose_token(last.span(), options, random.uniform(i)));
    emit(window.back());
  }
}

}  // namespace gyre::lab
