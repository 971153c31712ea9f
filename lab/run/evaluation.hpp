#pragma once

#include "lab/data/image_set.hpp"
#include "models/classifier.hpp"

namespace gyre::lab {

/// What a model makes of a text's whole, non-overlapping windows, or of images, each of which counts as a
/// token.
struct Score {
  Index tokens = 0;
  /// Per token, in nats, as is the entropy.
  double nll = 0;
  /// Of a classifier: the share of the images whose label is its first choice.
  double accuracy = 0;
  double attention_entropy = 0;
  /// The largest visible one.
  double attention_logit_max = 0;
  /// In size.
  double output_logit_max = 0;
  double output_logit_rms = 0;
  /// Block by block, the tokens that each expert took, as a multiple of an even share.
  std::vector<double> expert_loads;
};

/// Both have the same bits on any number of threads.
Score score(const Transformer& model, const Tokens& tokens, Index context, DType precision);
Score score(const Classifier& model, const Images& images, const ImageFormat& format, DType precision);

/// The share of a split's answer letters that are the model's first choice, given the context before each.
double probe_accuracy(const Transformer& model, const Split& split, DType precision);

/// For each block, each head's bound on the size of its logits, from the weights as they are.
std::vector<std::vector<double>> attention_logit_bounds(const Transformer& model);
double output_logit_bound(const Transformer& model);

}  // namespace gyre::lab
