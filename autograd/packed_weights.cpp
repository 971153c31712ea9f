#include "autograd/packed_weights.hpp"

#include "autograd/arithmetic.hpp"
#include "core/error.hpp"
#include "kernels/flow.hpp"

namespace gyre {

PackedWeights::PackedWeights(std::vector<Var> weights, DType precision, Passes passes)
    : weights_(std::move(weights)) {
  require(precision != DType::i32, "pack: the precision must be f32 or bf16, got i32");
  struct Job {
    Tensor packed;
    kernels::View b;
  };
  const bool both_ways = passes == Passes::forward_and_backward;
  std::vector<Job> jobs;
  for (const Var& weight : weights_) {
    require_real("pack", weight);
    require_beside("pack", weights_[0].value(), weight);
    require(weight.shape().rank() == 2, "pack: a weight is [out, in], got {}", weight.shape());
    const auto add_job = [&](const kernels::View& b) {
      const Index bytes = kernels::on(weight.value()).packed_bytes(b, precision);
      jobs.push_back({weight.value().empty_like({ceil_div(bytes, size_of(precision))}, precision), b});
    };
    add_job(kernels::as_rows(weight.value()).transposed());
    if (both_ways) add_job(kernels::as_rows(weight.value()));
  }
  if (jobs.empty()) return;
  kernels::side_by_side(jobs[0].packed.device(), std::ssize(jobs), [&](Index i) {
    kernels::on(jobs[i].packed).pack_right({jobs[i].packed.address(), jobs[i].b, precision});
  });

  auto job = jobs.begin();
  for (const Var& weight : weights_) {
    weight.node().packed_forward = job++->packed;
    weight.node().packed_backward = both_ways ? job++->packed : Tensor();
    weight.node().packed_precision = precision;
  }
}

PackedWeights::~PackedWeights() {
  for (const Var& weight : weights_) weight.node().packed_forward = weight.node().packed_backward = {};
}

}  // namespace gyre
