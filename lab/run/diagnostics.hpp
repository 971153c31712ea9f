#pragma once

#include "lab/data/dataset.hpp"
#include "lab/run/metrics.hpp"

namespace gyre::lab {

/// The validation loss, and every diagnostic of the weights and of the logits.
Metrics diagnose(const Transformer& model, const Split& validation, DType precision);

/// A logit that passes its bound by more than rounding can explain is a defect: throws Error.
void require_logits_within_bounds(const Metrics& metrics, DType precision);

}  // namespace gyre::lab
