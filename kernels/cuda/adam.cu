#include "kernels/cuda/adam.cuh"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/job_list.cuh"
#include "kernels/cuda/launch.cuh"

namespace gyre::kernels::cuda {
namespace {

constexpr int threads = 256, elements_per_block = 4 * threads;

/// out ← keep·out − rate·direction, where keep = 0 leaves the old value unread.
struct AdamJob {
  AdamStep adam;
  float* out;
  const float* gradient;
  const float* gradient_factor;
  Index size;
  float keep, rate;
};

using AdamJobs = JobList<AdamJob, 40>;

__device__ __forceinline__ void adam_kernel(const AdamJobs& jobs) {
  int block = 0;
  const AdamJob& job = jobs.own(block);
  const float factor = job.gradient_factor != nullptr ? *job.gradient_factor : 1;
  const Index first = Index{block} * elements_per_block, last = std::min(+job.size, first + elements_per_block);
  for (Index i = first + thread_index(); i < last; i += threads) {
    const float kept = job.keep != 0 ? job.keep * job.out[i] : 0;
    job.out[i] = kept - job.rate * job.adam.direction(i, factor * job.gradient[i]);
  }
}

void add(AdamJobs& jobs, const AdamJob& job) { jobs.add(job, ceil_div(job.size, elements_per_block)); }
void run(const AdamJobs& jobs) { launch<adam_kernel, threads>({{jobs.blocks()}, threads}, jobs); }

}  // namespace

void adam(const Adam& op) {
  AdamJobs jobs;
  add(jobs, {AdamStep::of(op), op.direction, op.gradient, nullptr, op.size, 0, -1});
  run(jobs);
}

void adam_steps(std::span<const FusedStep> steps) {
  AdamJobs jobs;
  for (const FusedStep& step : steps) {
    if (jobs.is_full()) run(std::exchange(jobs, {}));
    add(jobs, {AdamStep::of(step.adam), step.weight.at<float>(0, 0), step.gradient, step.gradient_factor,
               step.weight.size(), step.keep, step.rate});
  }
  run(jobs);
}

}  // namespace gyre::kernels::cuda
