#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {

Var cross_entropy(const Var& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require_real("cross_entropy", logits, 1);
  const Index classes = logits.shape()[-1];
  require_ids("cross_entropy: target", targets, classes);
  require(targets.shape().appended(classes) == logits.shape(), "cross_entropy: targets {} do not fit logits {}",
          targets.shape(), logits.shape());
  if (options.weights) require_f32("cross_entropy: the weights", options.weights, targets.shape());
  const double divisor = options.divisor.value_or(targets.size());
  require(divisor > 0, "cross_entropy: the targets must count for more than 0, got {}", divisor);

  const Tensor answers = targets.to(logits.device()), weights = options.weights.to(logits.device());
  // The gradient is the softmax less the target, so it comes from the same pass over the logits.
  const Tensor losses = logits.value().empty_like(targets.shape(), DType::f32);
  Tensor dlogits = logits.tracked() ? logits.value().empty_like() : Tensor();
  kernels::on(losses).cross_entropy({.losses = losses.data(),
                                     .dlogits = kernels::as_rows(dlogits),
                                     .logits = kernels::as_rows(logits.value()),
                                     .targets = answers.data<std::int32_t>(),
                                     .weights = weights ? weights.data() : nullptr,
                                     .scale = static_cast<float>(1 / divisor)});
  return record(sum_to({}, losses), {logits}, [logits, dlogits](const Tensor& dloss) mutable {
    if (!is_backward_of_loss()) compute_into(dlogits, {kernels::MapOp::multiply, dlogits, dloss});
    add_gradient(logits, std::move(dlogits));
  });
}

}  // namespace gyre
