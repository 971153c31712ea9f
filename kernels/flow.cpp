#include "kernels/flow.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/parallel.hpp"
#include "kernels/backend.hpp"

namespace gyre::kernels {
namespace {

void check_on_host(const CheckStep& check) {
  Verdict& verdict = *check.verdict;
  if (verdict.halted != 0) return;
  const auto halt = [&](Index culprit) {
    verdict.halted = 1;
    verdict.culprit = static_cast<std::int32_t>(culprit);
    verdict.halted_step = check.step;
  };
  const auto is_finite = [](float x) { return std::isfinite(x); };
  const std::span losses(check.losses.at<float>(0, 0), check.losses.size());
  if (!std::ranges::all_of(losses, is_finite)) return halt(Verdict::the_loss);

  std::vector<float> norms(check.gradients.size());
  parallel_for(std::ssize(norms), [&](Index i) {
    on(Device::cpu).reduce({ReduceOp::norm, View::dense(&norms[i], DType::f32, 1, 1, 1), check.gradients[i]});
  });
  const auto stray = std::ranges::find_if_not(norms, is_finite);
  if (stray != norms.end()) return halt(stray - norms.begin());

  double sum_of_squares = 0;
  for (const double norm : norms) sum_of_squares += norm * norm;
  verdict.gradient_norm = std::sqrt(sum_of_squares);
  const bool clips = check.clip > 0 && verdict.gradient_norm > check.clip;
  verdict.clip_factor = clips ? check.clip / verdict.gradient_norm : 1;
}

}  // namespace

void side_by_side(Device device, std::span<const double> costs, FunctionRef<void(Index)> job) {
  if (const Queue* queue = on(device).queue) return queue->side_by_side(costs, job);
  parallel_jobs(costs, job);
}

void side_by_side(Device device, Index count, FunctionRef<void(Index)> job) {
  if (const Queue* queue = on(device).queue) return queue->side_by_side(std::vector<double>(count, 1), job);
  parallel_for(count, job);
}

void in_any_order(Device device, std::initializer_list<FunctionRef<void()>> jobs) {
  if (on(device).queue != nullptr)
    return side_by_side(device, std::ssize(jobs), [&](Index i) { std::data(jobs)[i](); });
  for (const FunctionRef<void()>& job : jobs) job();
}

void unless(Device device, const std::int32_t* flag, FunctionRef<void()> work) {
  if (const Queue* queue = on(device).queue) return queue->unless(flag, work);
  if (*flag == 0) work();
}

void as_one_graph(Device device, FunctionRef<void()> work) {
  if (const Queue* queue = on(device).queue) return queue->as_one_graph(work);
  work();
}

std::function<void()> captured(Device device, const std::function<void()>& work) {
  const Queue* queue = on(device).queue;
  return queue != nullptr ? queue->captured(work) : work;
}

void finish(Device device) {
  if (const Queue* queue = on(device).queue) queue->finish();
}

void check_step(Device device, const CheckStep& check) {
  if (const Queue* queue = on(device).queue) return queue->check_step(check);
  check_on_host(check);
}

}  // namespace gyre::kernels
