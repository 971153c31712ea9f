#pragma once

#include "lab/run/evaluation.hpp"
#include "lab/run/metrics.hpp"

namespace gyre::lab {

/// The validation loss, and every diagnostic of the weights and of the logits. The ranks share the work, and
/// all get the result.
Metrics diagnose(const Transformer& model, const Split& validation, DType precision,
                 const Ranks& ranks = Ranks::alone());
Metrics diagnose(const Classifier& model, const Images& validation, const ImageFormat& format, DType precision,
                 const Ranks& ranks = Ranks::alone());

/// A logit that passes its bound by more than rounding can explain is a defect: throws Error.
void require_logits_within_bounds(const Metrics& metrics, DType precision);

}  // namespace gyre::lab
