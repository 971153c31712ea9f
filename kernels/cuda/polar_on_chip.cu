#include <array>
#include <deque>

#include "core/memory.hpp"
#include "kernels/cuda/job_list.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/polar_team.cuh"

// One launch takes every matrix of a list of parameters through its whole step. The host sizes the teams, and
// says where their buffers lie.

namespace gyre::kernels::cuda {
namespace polar {
namespace {

constexpr int most_jobs = 24, most_instructions = 192;

struct Params {
  JobList<Job, most_jobs> jobs;
  Instruction instructions[most_instructions];
};

__device__ __forceinline__ void polar_kernel(const Params& p) {
  if (blockIdx.x >= p.jobs.blocks()) return;  // It only fills up the last cluster.
  int block = 0;
  const Job& job = p.jobs.own(block);
  const Team team(job, block);
  for (int i = job.first_instruction; i < job.last_instruction; ++i) team.run(p.instructions[i]);
}

/// A job, and what it asks of its team.
struct Work {
  Job job;
  std::array<int, buffer_count> buffer_bytes{};
  /// On one multiprocessor, roughly.
  Index cycles = 0;

  Work(const FusedStep& step, std::span<const Instruction> program, int first_instruction)
      : job{.step = step,
            .scales_adam = step.rule == FusedStep::Rule::dervish ? AdamStep::of(step.adam) : AdamStep{},
            .down = static_cast<int>(ceil_div(step.weight.wide().rows, brick_side)),
            .across = static_cast<int>(ceil_div(step.weight.wide().cols, brick_side)),
            .first_instruction = first_instruction,
            .last_instruction = first_instruction + static_cast<int>(program.size())} {
    for (const Instruction& op : program) {
      for (const Operand& target : {op.result, op.copy}) {
        if (!target) continue;
        int& bytes = buffer_bytes[static_cast<int>(target.buffer)];
        bytes = std::max<int>(bytes, job.down * job.across_of(target) * brick_bytes(size_of(target.dtype)));
      }
      // A multiprocessor sums a brick's 32 terms in about 32 cycles in bf16, and 256 in f32.
      const int depth = op.a ? job.across_of(op.a) : 0;
      cycles += job.bricks_of(op) * (64 + depth * (op.a.dtype == DType::bf16 ? 32 : 256));
    }
  }

  /// Below this, a cluster's barriers and trips to the L2 cache would cost what its other blocks save.
  bool wants_cluster() const { return cycles > 40'000; }

  /// Returns the shared memory that a block needs.
  int place_buffers(int team_blocks) {
    job.team_blocks = team_blocks;
    job.scratch_stride = Job::norm_bytes + job.down * job.across * brick_side * sizeof(float);
    const int room = team_blocks == 1 ? properties().shared_bytes : 0;
    int shared = 0;
    for (int i = 0; i < buffer_count; ++i) {
      const bool fits = shared + buffer_bytes[i] <= room;
      int& end = fits ? shared : job.scratch_stride;
      job.offsets[i] = std::exchange(end, end + buffer_bytes[i]);
      job.in_shared |= fits ? 1U << i : 0;
    }
    return team_blocks == 1 ? shared : block_warps * warp_patch_bytes;
  }
};

int largest_cluster() { return properties().capability >= 90 ? largest_team : 1; }

/// The largest with which the clusters all run at once. They cannot use every multiprocessor, as each has to
/// lie within one of the chip's groups of them.
int cluster_size(std::span<const Work> works) {
  Index teams = 0;
  for (const Work& work : works) teams += work.wants_cluster() ? work.job.step.weight.count : 0;
  int size = teams > 0 ? largest_cluster() : 1;
  while (size > 1 && teams * size > properties().multiprocessors * 7 / 8) size /= 2;
  return size;
}

void run(std::vector<Work> works, std::span<const Instruction> instructions) {
  // The longest start first. That also puts each team of several blocks in a cluster of its own.
  std::ranges::stable_sort(works, std::greater(), &Work::cycles);
  LaunchShape shape{.threads = block_threads, .cluster = cluster_size(works)};
  Params params{};
  std::ranges::copy(instructions, params.instructions);
  std::deque<Block> scratch;
  for (Work& work : works) {
    const Index count = work.job.step.weight.count;
    shape.shared_bytes =
        std::max(shape.shared_bytes, work.place_buffers(work.wants_cluster() ? shape.cluster : 1));
    work.job.scratch = scratch.emplace_back(count * work.job.scratch_stride, Device::cuda).data();
    params.jobs.add(work.job, count * work.job.team_blocks);
  }
  shape.blocks.x = round_up(params.jobs.blocks(), shape.cluster);
  launch<polar_kernel, block_threads>(shape, params);
}

}  // namespace
}  // namespace polar

bool fits_on_chip(const FusedStep& step) {
  constexpr Index longest_short_side = 256, longest_side = 4096;
  const View wide = step.weight.wide();
  if (wide.rows > longest_short_side || wide.cols > longest_side) return false;
  const std::vector<polar::Instruction> program = polar::program_of(step);
  // Past this, a launch for each product is faster, as it has the whole card.
  constexpr Index most_cycles_per_block = 400'000;
  return program.size() <= polar::most_instructions &&
         polar::Work(step, program, 0).cycles <= most_cycles_per_block * polar::largest_cluster();
}

void polar_steps_on_chip(std::span<const FusedStep> steps) {
  std::vector<polar::Work> works;
  std::vector<polar::Instruction> instructions;
  for (const FusedStep& step : steps) {
    // Most steps of a list share a program.
    const std::vector<polar::Instruction> program = polar::program_of(step);
    const auto start = [&] {
      return std::search(instructions.begin(), instructions.end(), program.begin(), program.end()) -
             instructions.begin();
    };
    if (works.size() == polar::most_jobs || start() + program.size() > polar::most_instructions) {
      polar::run(std::exchange(works, {}), std::exchange(instructions, {}));
    }
    if (start() == std::ssize(instructions))
      instructions.insert(instructions.end(), program.begin(), program.end());
    works.emplace_back(step, program, start());
  }
  polar::run(std::move(works), instructions);
}

}  // namespace gyre::kernels::cuda
