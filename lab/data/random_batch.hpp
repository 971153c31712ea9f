#pragma once

#include "lab/learner.hpp"

namespace gyre::lab {

/// Uniform inputs and targets that fill the model's context, for timings and comparisons.
inline Batch random_batch(const TransformerConfig& model, Index sequences, Random random) {
  const auto draw = [&](Random stream) {
    std::vector<std::int32_t> ids(sequences * model.context);
    for (Index i = 0; i < std::ssize(ids); ++i) ids[i] = stream.below(model.vocabulary, i);
    return Tensor::of_ids({sequences, model.context}, ids);
  };
  return {draw(random.fork("inputs")), draw(random.fork("targets"))};
}

}  // namespace gyre::lab
