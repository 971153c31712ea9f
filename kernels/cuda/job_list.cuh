#pragma once

#include <algorithm>

#include "kernels/cuda/threads.cuh"

namespace gyre::kernels::cuda {

/// Jobs of different sizes in one launch. Each takes the run of blocks that follows the last one's.
template <class Job, int capacity>
class JobList {
 public:
  bool is_full() const { return count_ == capacity; }
  Index blocks() const { return ends_[count_]; }

  void add(const Job& job, Index blocks) {
    jobs_[count_] = job;
    ends_[count_ + 1] = ends_[count_] + static_cast<int>(blocks);
    ++count_;
  }

  /// Calls body(job, the block's place in its run), unless the block is past the last job.
  template <class Body>
  __device__ __forceinline__ void run_own(const Body& body) const {
    const int block = static_cast<int>(blockIdx.x);
    int job = 0;
    while (job < count_ && block >= ends_[job + 1]) ++job;
    if (job < count_) body(jobs_[job], block - ends_[job]);
  }

 private:
  int count_ = 0;
  int ends_[capacity + 1] = {};
  Job jobs_[capacity] = {};
};

}  // namespace gyre::kernels::cuda
