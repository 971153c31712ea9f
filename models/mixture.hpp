#pragma once

#include "models/config.hpp"
#include "models/parameter_set.hpp"

namespace gyre {

struct RouterStatistics {
  /// How many tokens each expert took.
  std::vector<Index> loads;
  /// For the training loss, summed over the tokens: balance · experts · Σ share · probability, where an
  /// expert's share is of the choices in the token's own sequence.
  Var penalty;
};

/// A mixture of GELU MLPs without biases. A token goes to its likeliest experts under the router's softmax, and
/// gets their results weighted by those probabilities. No expert has a capacity, so no token affects another.
class Mixture {
 public:
  Mixture(ParameterSet& parameters, const std::string& prefix, const TransformerConfig& config);

  /// The residual, if there is one, plus the mixture of x. Both are f32 [sequences, positions, width]. The host
  /// sizes each expert's products, so on a GPU it waits for the router.
  Var operator()(const Var& x, const Var& residual, DType precision,
                 RouterStatistics* statistics = nullptr) const;

 private:
  Index active_;
  float balance_;
  Var router_;
  std::vector<Expert> experts_;
};

}  // namespace gyre
