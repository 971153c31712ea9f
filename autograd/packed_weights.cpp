#include "autograd/packed_weights.hpp"

#include "autograd/arithmetic.hpp"
#include "core/error.hpp"
#include "kernels/flow.hpp"

namespace gyre {

PackedWeights::PackedWeights(std::vector<Var> weights, DType precision, Passes passes,
                             const std::vector<Var>& heads)
    : weights_(std::move(weights)) {
  require(precision != DType::i32, "pack: the precision must be f32, bf16 or int8, got i32");
  const std::size_t first_head = weights_.size();
  weights_.insert(weights_.end(), heads.begin(), heads.end());
  struct Job {
    Tensor packed;
    kernels::View b;
    DType precision;
  };
  const bool both_ways = passes == Passes::forward_and_backward;
  const DType stored = stored_as(precision);
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const Var& weight = weights_[i];
    require_real("pack", weight);
    require_beside("pack", weights_[0].value(), weight);
    require(weight.shape().rank() == 2, "pack: a weight is [out, in], got {}", weight.shape());
    require(kernels::on(weight.value()).multiplies(precision), "pack: only a CPU has int8 products");
    const DType own = i < first_head ? precision : stored;
    const auto elements_of = [&](const kernels::View& b) {
      constexpr Index widest_alignment = 256;
      return round_up(kernels::on(weight.value()).packed_bytes(b, own), widest_alignment) / size_of(stored);
    };
    // Always one block with room for both. Evaluations then use it again, and in bf16 a copy of the weight can.
    const kernels::View rows = kernels::as_rows(weight.value());
    const Index forward = elements_of(rows.transposed()), backward = elements_of(rows);
    const Tensor room = weight.value().empty_like({forward + backward}, stored);
    jobs.push_back({room.slice(0, forward), rows.transposed(), own});
    if (both_ways) jobs.push_back({room.slice(forward, backward), rows, own});
  }
  if (jobs.empty()) return;
  kernels::side_by_side(jobs[0].packed.device(), std::ssize(jobs), [&](Index i) {
    kernels::on(jobs[i].packed).pack_right({jobs[i].packed.address(), jobs[i].b, jobs[i].precision});
  });

  auto job = jobs.begin();
  for (const Var& weight : weights_) {
    weight.node().packed_precision = job->precision;
    weight.node().packed_forward = job++->packed;
    weight.node().packed_backward = both_ways ? job++->packed : Tensor();
  }
}

PackedWeights::~PackedWeights() {
  for (const Var& weight : weights_) weight.node().packed_forward = weight.node().packed_backward = {};
}

}  // namespace gyre
