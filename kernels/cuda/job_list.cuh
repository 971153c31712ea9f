#pragma once

#include "kernels/cuda/threads.cuh"

namespace gyre::kernels::cuda {

/// Jobs of different sizes in one launch. Each takes the run of blocks that follows the last one's.
template <class Job, int capacity>
class JobList {
 public:
  bool is_full() const { return count_ == capacity; }
  constexpr Index blocks() const { return ends_[count_]; }

  void add(const Job& job, Index blocks) {
    jobs_[count_] = job;
    ends_[count_ + 1] = ends_[count_] + static_cast<int>(blocks);
    ++count_;
  }

  /// The calling block's job, and its place in that job's run. It must not be past the last job.
  __device__ __forceinline__ const Job& own(int& place) const {
    int job = 0;
    while (static_cast<int>(blockIdx.x) >= ends_[job + 1]) ++job;
    place = static_cast<int>(blockIdx.x) - ends_[job];
    return jobs_[job];
  }

 private:
  int count_ = 0;
  int ends_[capacity + 1] = {};
  Job jobs_[capacity] = {};
};

}  // namespace gyre::kernels::cuda
