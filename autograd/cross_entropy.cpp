#include <algorithm>

#include "autograd/arithmetic.hpp"
#include "autograd/gemm.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

/// The targets, checked and on the logits' device, and the loss of each.
class Losses {
 public:
  Losses(const Shape& logits, Device device, const Tensor& targets, const CrossEntropyOptions& options)
      : divisor_(options.divisor.value_or(targets.size())) {
    require_ids("cross_entropy: target", targets, logits[-1]);
    require(targets.shape().appended(logits[-1]) == logits, "cross_entropy: targets {} do not fit logits {}",
            targets.shape(), logits);
    if (options.weights) require_f32("cross_entropy: the weights", options.weights, targets.shape());
    require(divisor_ > 0, "cross_entropy: the targets must count for more than 0, got {}", divisor_);
    targets_ = targets.to(device);
    weights_ = options.weights.to(device);
    losses_ = targets_.empty_like(targets.shape(), DType::f32);
  }

  /// For the rows from `first` on. The gradient is the softmax less the target, so it comes from the same pass.
  void score(Index first, const Tensor& logits, const Tensor& dlogits) const {
    kernels::on(losses_).cross_entropy({.losses = losses_.data() + first,
                                        .dlogits = kernels::as_rows(dlogits),
                                        .logits = kernels::as_rows(logits),
                                        .targets = targets_.data<std::int32_t>() + first,
                                        .weights = weights_ ? weights_.data() + first : nullptr,
                                        .scale = static_cast<float>(1 / divisor_)});
  }

  Tensor sum() const { return sum_to({}, losses_); }

 private:
  double divisor_;
  Tensor targets_, weights_, losses_;
};

void apply_chain_rule(const Tensor& dlogits, const Tensor& dloss) {
  if (!is_backward_of_loss()) compute_into(dlogits, {kernels::MapOp::multiply, dlogits, dloss});
}

}  // namespace

Var cross_entropy(const Var& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require_real("cross_entropy", logits, 1);
  const Losses losses(logits.shape(), logits.device(), targets, options);
  Tensor dlogits = logits.tracked() ? logits.value().empty_like() : Tensor();
  losses.score(0, logits.value(), dlogits);
  return record(losses.sum(), {logits}, [logits, dlogits](const Tensor& dloss) mutable {
    apply_chain_rule(dlogits, dloss);
    add_gradient(logits, std::move(dlogits));
  });
}

// Each run of rows reads the whole head again, which a CPU repays from a few hundred rows on.
Index logit_rows_at_once(Device device, Index rows, Index classes) {
  constexpr Index least_rows = 256, logits = 1 << 22;
  return device == Device::cpu ? std::min(rows, least_rows * ceil_div(logits / least_rows, classes)) : rows;
}

Var linear_cross_entropy(const Var& x, const Linear& head, const Tensor& targets,
                         const CrossEntropyOptions& options) {
  require_real("linear_cross_entropy", x, 1);
  const Shape shape = checked_shape("linear_cross_entropy", x.value(), head);
  const Losses losses(shape, x.device(), targets, options);
  const Index rows = targets.size(), classes = shape[-1];
  const std::initializer_list<Var> inputs = {x, head.weight, head.bias};
  const Tensor features = x.value().reshape({rows, x.shape()[-1]});
  const Tensor dlogits = any_tracked(inputs) ? features.empty_like({rows, classes}, x.dtype()) : Tensor();

  const Index at_once = rows > 0 ? logit_rows_at_once(x.device(), rows, classes) : 0;
  const Tensor room = features.empty_like({at_once, classes}, DType::f32);
  for (Index first = 0; first < rows; first += at_once) {
    const Index count = std::min(at_once, rows - first);
    const Tensor logits = room.slice(0, count);
    kernels::on(logits).gemm(forward_product(logits, features.slice(first, count), head));
    losses.score(first, logits, dlogits ? dlogits.slice(first, count) : dlogits);
  }
  return record(losses.sum(), inputs, [x, head, dlogits](const Tensor& dloss) {
    apply_chain_rule(dlogits, dloss);
    linear_backward(x, head, dlogits);
  });
}

}  // namespace gyre
