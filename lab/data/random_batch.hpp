#pragma once

#include "lab/learner.hpp"

namespace gyre::lab {

inline Tensor random_ids(const Shape& shape, Index limit, Random random) {
  std::vector<std::int32_t> ids(shape.elements());
  for (Index i = 0; i < std::ssize(ids); ++i) ids[i] = random.below(limit, i);
  return Tensor::of_ids(shape, ids);
}

/// Uniform inputs and targets that fill the model's context, for timings and comparisons.
inline Batch random_batch(const TransformerConfig& model, Index sequences, Random random) {
  const Shape shape{sequences, model.context};
  return {random_ids(shape, model.vocabulary, random.fork("inputs")),
          random_ids(shape, model.vocabulary, random.fork("targets"))};
}

}  // namespace gyre::lab
