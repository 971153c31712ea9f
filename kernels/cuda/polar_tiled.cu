#include "core/memory.hpp"
#include "kernels/cuda/brick.cuh"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/job_list.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/polar.cuh"
#include "kernels/cuda/scratch.hpp"
#include "kernels/newton_schulz_plan.hpp"

// Large matrices of one shape go through Newton-Schulz as a batch, whichever parameters they come from. Around
// the products, three passes over the batch do all the rest.

namespace gyre::kernels::cuda {
namespace {

constexpr int warps = 4, threads = warps * warp_size, most_steps = 24;
/// Bounds the scratch, and is work enough for any card.
constexpr Index batch_elements = Index{1} << 26;

struct BatchJob {
  FusedStep step;
  int first_matrix;
};

struct Params {
  JobList<BatchJob, most_steps> jobs;
  /// The batch in f32 and in the products' precision, laid wide.
  View direction, x;
  int blocks_per_matrix;
  /// Each block's part of its matrix's squared norm.
  double* norm_parts;
};

enum class Pass : std::uint8_t {
  gather,     ///< direction ← the momentum's result
  normalize,  ///< x ← direction/‖direction‖
  descend,    ///< along direction
};

template <Pass pass>
__device__ __forceinline__ void pass_kernel(const Params& p) {
  int block = 0;
  const BatchJob& job = p.jobs.own(block);
  const FusedStep& step = job.step;
  const int matrix = block / p.blocks_per_matrix, part = block % p.blocks_per_matrix;
  double* norm_parts = p.norm_parts + Index{job.first_matrix + matrix} * p.blocks_per_matrix;
  // Without momentum, the direction is the gradient itself.
  const bool is_copied = step.momentum.mean != nullptr || step.mona.mean != nullptr;
  const bool normalizes = pass == Pass::normalize && step.normalize;
  const float root = normalizes ? root_of_inverse_norm(norm_parts, p.blocks_per_matrix) : 1;

  // A warp takes a brick at a time, which is whole cache lines whichever way the weight lies.
  const int across = ceil_div(p.x.cols, brick_side), bricks = ceil_div(p.x.rows, brick_side) * across;
  double squares = 0;
  for (int brick = part * warps + warp_index(); brick < bricks; brick += p.blocks_per_matrix * warps) {
    const int row = brick / across * brick_side + patch_row(), col = brick % across * brick_side + patch_col();
    const WeightPatch weight{step, {matrix, row, col}};
    const Corner corner{job.first_matrix + matrix, row, col};
    if constexpr (pass == Pass::gather) {
      const Patch direction = weight.averaged(weight.gradient());
      squares += sum_of_squares(direction);
      if (is_copied) store_rectangle(p.direction, corner, direction);
    } else if constexpr (pass == Pass::normalize) {
      const Patch direction = is_copied ? load_rectangle(p.direction, corner) : weight.gradient();
      store_rectangle(p.x, corner, direction * root * root);
    } else {
      weight.descend(load_rectangle(p.direction, corner));
    }
  }
  if constexpr (pass == Pass::gather) {
    squares = fold_block(squares, Sum{}, shared_memory<double>());
    if (thread_index() == 0) norm_parts[part] = squares;
  }
}

template <Pass pass>
void run_pass(const Params& params) {
  launch<pass_kernel<pass>, threads>({{params.jobs.blocks()}, threads, warps * sizeof(double)}, params);
}

}  // namespace

bool fits_in_batch(std::span<const FusedStep> batch, const FusedStep& step) {
  const FusedStep& first = batch.front();
  const View shape = first.weight.wide(), other = step.weight.wide();
  Index elements = other.size();
  for (const FusedStep& member : batch) elements += member.weight.size();
  return shape.rows == other.rows && shape.cols == other.cols && first.precision == step.precision &&
         first.steps.data() == step.steps.data() && first.steps.size() == step.steps.size() &&
         batch.size() < most_steps && elements <= batch_elements;
}

void polar_steps_tiled(std::span<const FusedStep> batch) {
  const FusedStep& first = batch.front();
  const Index rows = first.weight.wide().rows, cols = first.weight.wide().cols;
  const Index bricks = ceil_div(rows, brick_side) * ceil_div(cols, brick_side);
  Params params{.blocks_per_matrix = static_cast<int>(std::min<Index>(ceil_div(bricks, 2 * warps), 1024))};
  int count = 0;
  for (const FusedStep& step : batch) {
    params.jobs.add({step, count}, step.weight.count * params.blocks_per_matrix);
    count += static_cast<int>(step.weight.count);
  }
  const Scratch direction(DType::f32, count, rows, cols), squares(first.precision, count, 4 * rows, rows);
  const Scratch x(first.precision, count, rows, cols), next_x(first.precision, count, rows, cols);
  const Block norm_parts(params.jobs.blocks() * sizeof(double), Device::cuda);
  params.direction = direction.view;
  params.x = x.view;
  params.norm_parts = norm_parts.data<double>();

  // A plain Newton-Schulz has its last product write the result.
  const bool is_plain = batch.size() == 1 && first.keep == 0 && first.rate == -1;
  run_pass<Pass::gather>(params);
  run_pass<Pass::normalize>(params);
  run_newton_schulz_plan(
      first.steps, {is_plain ? first.weight.wide() : direction.view, x.view, next_x.view, squares.view}, gemm);
  if (!is_plain) run_pass<Pass::descend>(params);
}

}  // namespace gyre::kernels::cuda
