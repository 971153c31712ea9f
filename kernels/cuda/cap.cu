#include <vector>

#include "core/memory.hpp"
#include "kernels/cap_plan.hpp"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/job_list.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/scratch.hpp"

// Matrices of one shape are capped as a batch, whichever parameters they come from. The products are the same
// whatever the weights, and the GPU picks each matrix's power among them, so the host reads nothing.

namespace gyre::kernels::cuda {
namespace {

constexpr int warps = 8, threads = warps * warp_size, most_jobs = 64;
/// A block takes a square of a matrix at a time, which it can turn over in shared memory.
constexpr int tile_side = warp_size, tile_bytes = tile_side * (tile_side + 1) * sizeof(float);
/// Bounds the scratch, and is work enough for any card.
constexpr Index batch_elements = Index{1} << 25;

/// A warp takes a vector.
__device__ __forceinline__ void vectors_kernel(const JobList<Cap, most_jobs>& jobs) {
  int block = 0;
  const Cap& op = jobs.own(block);
  const Index index = Index{block} * warps + warp_index(), size = op.matrices.rows * op.matrices.cols;
  if (index >= op.matrices.count) return;
  float* vector = static_cast<float*>(op.matrices.data) + index * size;
  double squares = 0;
  for (Index i = lane_index(); i < size; i += warp_size) squares += static_cast<double>(vector[i]) * vector[i];
  const double length = sqrt(fold_lanes(squares, Sum{}));
  if (length <= op.cap) return;
  const double factor = op.cap / length;
  for (Index i = lane_index(); i < size; i += warp_size) vector[i] = static_cast<float>(vector[i] * factor);
}

void cap_vectors(std::span<const Cap> caps) {
  JobList<Cap, most_jobs> jobs;
  for (const Cap& op : caps) jobs.add(op, ceil_div(op.matrices.count, warps));
  launch<vectors_kernel, threads>({{jobs.blocks()}, threads}, jobs);
}

struct Job {
  float* weights;
  float target;
  int first_matrix;
  bool is_tall;
};

struct Params {
  JobList<Job, most_jobs> jobs;
  /// Laid wide: the weights over their targets, or what the product gives.
  View batch;
  const Shrink* shrinks;
};

/// Into the batch: X ← W/target. Back from it, with Y the product: W ← keep·W − target·Y.
template <bool back>
__device__ __forceinline__ void move_kernel(const Params& p) {
  int block = 0;
  const Job& job = p.jobs.own(block);
  const int rows = p.batch.rows, cols = p.batch.cols;
  const int across = ceil_div(cols, tile_side), tiles = ceil_div(rows, tile_side) * across;
  const int matrix = block / tiles, row = block % tiles / across * tile_side, col = block % across * tile_side;
  const Shrink shrink = back ? p.shrinks[job.first_matrix + matrix] : Shrink{};
  if (back && shrink.keep == 1 && shrink.pull == 0) return;
  float* weight = job.weights + Index{matrix} * rows * cols;
  float* batch = static_cast<float*>(p.batch.data) + (job.first_matrix + matrix) * p.batch.matrix_stride;

  // The lanes of a warp are neighbours in memory on both sides.
  const auto each_entry = [&](bool is_tall, Index stride, const auto& visit) {
#pragma unroll
    for (int first = 0; first < tile_side; first += warps) {
      const int line = first + warp_index(), i = is_tall ? lane_index() : line,
                j = is_tall ? line : lane_index();
      if (row + i >= rows || col + j >= cols) continue;
      visit(shared_memory<float>()[i * (tile_side + 1) + j],
            is_tall ? (col + j) * stride + row + i : (row + i) * stride + col + j);
    }
  };
  const Index stride = job.is_tall ? rows : cols;
  if constexpr (back) {
    each_entry(false, p.batch.row_stride,
               [&](float& tile, Index at) { tile = shrink.pull == 0 ? 0 : batch[at]; });
    sync_block();
    each_entry(job.is_tall, stride,
               [&](float tile, Index at) { weight[at] = shrink.keep * weight[at] - job.target * tile; });
  } else {
    each_entry(job.is_tall, stride, [&](float& tile, Index at) { tile = weight[at] / job.target; });
    sync_block();
    each_entry(false, p.batch.row_stride, [&](float tile, Index at) { batch[at] = tile; });
  }
}

struct Choice {
  /// [matrices, cap_powers]
  const float* norms;
  /// Each matrix's powers, one below another.
  View powers;
  Shrink* shrinks;
  int blocks_per_matrix;
};

/// The first power ← pull·the chosen one.
__device__ __forceinline__ void choose_kernel(const Choice& p) {
  const int matrix = blockIdx.x / p.blocks_per_matrix, part = blockIdx.x % p.blocks_per_matrix;
  Shrink& shrink = *shared_memory<Shrink>();
  if (thread_index() == 0) {
    shrink = Shrink::of(p.norms + Index{matrix} * cap_powers);
    if (part == 0) p.shrinks[matrix] = shrink;
  }
  sync_block();
  float* first = static_cast<float*>(p.powers.data) + matrix * p.powers.matrix_stride;
  const Index side = p.powers.cols, stride = p.powers.row_stride;
  for (Index row = part * warps + warp_index(); row < side; row += Index{p.blocks_per_matrix} * warps) {
    for (Index col = lane_index(); col < side; col += warp_size)
      first[row * stride + col] = shrink.pull * first[(shrink.power * side + row) * stride + col];
  }
}

void cap_batch(std::span<const Cap> caps) {
  const Index side = caps.front().matrices.wide().rows, length = caps.front().matrices.wide().cols;
  Params params{};
  int count = 0;
  for (const Cap& op : caps) {
    const View& weights = op.matrices;
    params.jobs.add({weights.at<float>(0, 0), cap_target(op), count, weights.rows > weights.cols},
                    weights.count * ceil_div(side, tile_side) * ceil_div(length, tile_side));
    count += static_cast<int>(weights.count);
  }
  const Scratch x(DType::f32, count, side, length), pulled(DType::f32, count, side, length);
  const Scratch powers(DType::f32, count, cap_powers * side, side);
  const Block norms(count * sizeof(float) * cap_powers, Device::cuda),
      shrinks(count * sizeof(Shrink), Device::cuda);
  const auto power = [&](Index i) { return powers.view.row_range(i * side, side); };
  const LaunchShape tiles{{params.jobs.blocks()}, threads, tile_bytes};

  params.batch = x.view;
  launch<move_kernel<false>, threads>(tiles, params);
  for (int i = 0; i < cap_powers; ++i) {
    const View root = i == 0 ? x.view : power(i - 1);
    gemm({.c = power(i), .a = root, .b = root.transposed(), .symmetric = true});
  }
  View singly = power(0);
  singly.count *= cap_powers;
  singly.matrix_stride /= cap_powers;
  reduce({ReduceOp::norm, View::dense(norms.data(), DType::f32, singly.count, 1, 1), singly});
  const Choice choice{norms.data<float>(), powers.view, shrinks.data<Shrink>(),
                      static_cast<int>(ceil_div(side, warps))};
  launch<choose_kernel, threads>({{Index{count} * choice.blocks_per_matrix}, threads, sizeof(Shrink)}, choice);
  gemm({.c = pulled.view, .a = power(0), .b = x.view});
  params.batch = pulled.view;
  params.shrinks = choice.shrinks;
  launch<move_kernel<true>, threads>(tiles, params);
}

bool can_join(const std::vector<Cap>& list, const Cap& op) {
  const View shape = list.front().matrices.wide(), other = op.matrices.wide();
  Index elements = other.size();
  for (const Cap& member : list) elements += member.matrices.size();
  return list.size() < most_jobs && shape.rows == other.rows &&
         (shape.rows == 1 || (shape.cols == other.cols && elements <= batch_elements));
}

}  // namespace

void cap(std::span<const Cap> caps) {
  std::vector<std::vector<Cap>> lists;
  for (const Cap& op : caps) {
    if (op.matrices.size() == 0) continue;
    const auto found = std::ranges::find_if(lists, [&](const auto& list) { return can_join(list, op); });
    (found != lists.end() ? *found : lists.emplace_back()).push_back(op);
  }
  side_by_side(Device::cuda, std::ssize(lists), [&](Index i) {
    (lists[i].front().matrices.wide().rows == 1 ? cap_vectors : cap_batch)(lists[i]);
  });
}

}  // namespace gyre::kernels::cuda
