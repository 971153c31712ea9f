#pragma once

#include "kernels/cuda/adam.cuh"
#include "kernels/cuda/brick.cuh"
#include "kernels/cuda/polar.cuh"
#include "kernels/cuda/polar_program.hpp"

// A team takes one matrix through its whole program. Its warps deal out the bricks of each instruction's
// result, and meet at a barrier before the next. A team is one block, which keeps its buffers in shared memory
// as far as they fit, or a cluster, whose buffers stay in the L2 cache.

namespace gyre::kernels::cuda::polar {

constexpr int block_warps = 8, block_threads = block_warps * warp_size;
constexpr int largest_team = 8;

/// The matrices of one parameter.
struct Job {
  FusedStep step;
  AdamStep scales_adam;
  /// Of a matrix laid wide, in bricks.
  int down, across;
  int team_blocks;
  int first_instruction, last_instruction;
  /// In bytes: into shared memory for the buffers whose bits are set, else into the matrix's scratch.
  int offsets[buffer_count];
  unsigned in_shared;
  /// Each matrix's scratch starts with a part of the squared norm for each warp, and then the row sums of G ⊙ Q
  /// within each column of bricks.
  std::byte* scratch;
  int scratch_stride;

  static constexpr int norm_bytes = largest_team * block_warps * sizeof(double);

  constexpr int across_of(const Operand& operand) const { return is_square(operand.buffer) ? down : across; }
  /// Of a square result, only those of the lower triangle.
  constexpr int bricks_of(const Instruction& op) const {
    return is_square(op.result.buffer) ? down * (down + 1) / 2 : down * across;
  }
};

class Team {
 public:
  __device__ __forceinline__ Team(const Job& job, int block)
      : job_(job),
        matrix_(block / job.team_blocks),
        rank_(block % job.team_blocks),
        warp_(uniform_warp_index()) {}

  /// The whole team calls it.
  __device__ __forceinline__ void run(const Instruction& op) const {
    const bool symmetric = is_square(op.result.buffer);
    const int bricks = job_.bricks_of(op);
    const int slices = depth_slices(op, bricks), slice = warp_ % slices;
    const float root = op.normalizes ? root_of_inverse_norm(norm_parts(), warps()) : 1;
    if (op.source == Source::turned_frame) step_scales();

    double squares = 0;
    for (int first = 0; first < bricks; first += warps() / slices) {
      const int brick = first + warp_ / slices * job_.team_blocks + rank_;
      const Corner corner = corner_of(brick, symmetric);
      Patch patch = brick < bricks ? from_source(op, corner, slice, slices) : Patch{};
      if (slices > 1) fold_patches(patch, slices, shared_memory<float>());
      if (brick >= bricks || slice > 0) continue;

      patch = patch * op.alpha;
      if (op.addend) patch = patch + load(op.addend, corner) * root * root * op.beta;
      if (op.diagonal != 0) add_diagonal(patch, corner, op.diagonal);
      if (op.measures) squares += sum_of_squares(patch);
      into_sink(op, corner, patch);
    }
    if (op.measures) {
      squares = fold_lanes(squares, Sum{});
      if (lane_index() == 0) norm_parts()[rank_ * block_warps + warp_] = squares;
    }
    job_.team_blocks > 1 ? sync_cluster() : sync_block();
  }

 private:
  __device__ int warps() const { return job_.team_blocks * block_warps; }
  __device__ int rows() const { return std::min<int>(job_.step.weight.rows, job_.step.weight.cols); }
  __device__ std::byte* scratch() const { return job_.scratch + Index{matrix_} * job_.scratch_stride; }
  __device__ double* norm_parts() const { return reinterpret_cast<double*>(scratch()); }
  __device__ float& row_sum(int brick_col, int row) const {
    return reinterpret_cast<float*>(scratch() + Job::norm_bytes)[brick_col * job_.down * brick_side + row];
  }
  __device__ WeightPatch weight_at(const Corner& corner) const { return {job_.step, corner}; }

  /// Of this lane's patch.
  __device__ __forceinline__ Corner corner_of(int brick, bool symmetric) const {
    int row = symmetric ? 0 : brick / job_.across, col = brick - row * job_.across;
    while (symmetric && col > row) col -= ++row;
    return {matrix_, row * brick_side + patch_row(), col * brick_side + patch_col()};
  }

  /// The brick that holds a row and a column.
  template <class T>
  __device__ __forceinline__ T* brick_of(const Operand& operand, unsigned row, unsigned col) const {
    const int index = static_cast<int>(operand.buffer);
    std::byte* first =
        ((job_.in_shared >> index & 1U) != 0 ? shared_memory() : scratch()) + job_.offsets[index];
    const int brick = row / brick_side * job_.across_of(operand) + col / brick_side;
    return reinterpret_cast<T*>(first) + brick * brick_size<T>;
  }

  __device__ __forceinline__ Patch load(const Operand& operand, const Corner& corner) const {
    Patch patch;
    with_type(operand.dtype, [&]<class T>() {
      patch = load_from_brick<8>(brick_of<T>(operand, corner.row, corner.col), patch_row(), patch_col());
    });
    return patch;
  }

  template <int cols>
  __device__ __forceinline__ void store(const Operand& operand, const Corner& corner,
                                        const Rectangle<4, cols>& values) const {
    with_type(operand.dtype, [&]<class T>() {
      store_in_brick(brick_of<T>(operand, corner.row, corner.col), corner.row % brick_side,
                     corner.col % brick_side, values);
    });
  }

  /// A cluster has more warps than a small product has bricks, so several of a block share the depth of each.
  __device__ __forceinline__ int depth_slices(const Instruction& op, int bricks) const {
    if (job_.team_blocks == 1 || !op.a) return 1;
    const int worth = job_.across_of(op.a) / (op.a.dtype == DType::bf16 ? 4 : 1);
    int slices = block_warps;
    while (slices > 1 && (slices > worth || slices * bricks > warps())) slices /= 2;
    return slices;
  }

  /// One slice of the depth of an instruction's product.
  template <Contiguous right, class T>
  __device__ __forceinline__ Patch product(const Instruction& op, const Corner& corner, int slice,
                                           int slices) const {
    constexpr bool along_depth = right == Contiguous::depth;
    const int terms = along_depth && op.source == Source::both_ways ? 2 : 1;
    const int first = job_.across_of(op.a) * slice / slices, last = job_.across_of(op.a) * (slice + 1) / slices;
    const int b_step = (along_depth ? 1 : job_.across) * brick_size<T>;
    Patch sums[1][1] = {};
#pragma unroll 1
    for (int term = 0; term < terms; ++term) {
      const Operand left = term == 0 ? op.a : op.b, other = term == 0 ? op.b : op.a;
      const T* a = brick_of<T>(left, corner.row, 0);
      const T* b = along_depth ? brick_of<T>(other, corner.col, 0) : brick_of<T>(other, 0, corner.col);
      // Unrolled so that several bricks' loads are under way at once.
#pragma unroll(sizeof(T) == 2 ? 4 : 1)
      for (int k = first; k < last; ++k) {
        multiply_bricks<Contiguous::depth, right>(sums, a + k * brick_size<T>, b + k * b_step);
      }
    }
    return sums[0][0];
  }

  __device__ __forceinline__ Patch from_source(const Instruction& op, const Corner& corner, int slice,
                                               int slices) const {
    switch (op.source) {
      case Source::nothing: return {};
      case Source::gradient: return from_gradient(corner);
      case Source::basis:
      case Source::turned_frame: return weight_at(corner).load(job_.step.frame.basis);
      case Source::product:
      case Source::both_ways: break;
    }
    Patch sums;
    with_type(op.a.dtype, [&]<class T>() {
      sums = is_square(op.result.buffer) ? product<Contiguous::depth, T>(op, corner, slice, slices)
                                         : product<Contiguous::outer, T>(op, corner, slice, slices);
    });
    return sums;
  }

  /// diag(s)·patch
  __device__ __forceinline__ Patch scaled(Patch patch, const Corner& corner) const {
    const float* scales = job_.step.frame.scales + Index{matrix_} * rows();
    unrolled<4>([&](int i) {
      const float scale = corner.row + i < rows() ? scales[corner.row + i] : 0;
      unrolled<8>([&](int j) { patch[i][j] *= scale; });
    });
    return patch;
  }

  __device__ __forceinline__ Patch from_gradient(const Corner& corner) const {
    const WeightPatch weight = weight_at(corner);
    Patch gradient = weight.gradient();
    if (job_.step.rule == FusedStep::Rule::dervish) {
      const Patch basis = weight.load(job_.step.frame.basis);
      unrolled<4>([&](int i) {
        float sum = 0;
        unrolled<8>([&](int j) { sum += gradient[i][j] * basis[i][j]; });
        sum = fold_lanes(sum, Sum{}, brick_side / 8);
        if (patch_col() == 0) row_sum(corner.col / brick_side, corner.row + i) = sum;
      });
      gradient = scaled(gradient, corner);
    }
    return weight.averaged(gradient);
  }

  __device__ __forceinline__ void step_scales() const {
    const FusedStep& step = job_.step;
    for (int row = rank_ * block_threads + thread_index(); row < rows(); row += warps() * warp_size) {
      float gradient = 0;
      for (int col = 0; col < job_.across; ++col) gradient += row_sum(col, row);
      const Index i = Index{matrix_} * rows() + row;
      const float scale =
          step.keep * step.frame.scales[i] - step.rate * job_.scales_adam.direction(i, gradient);
      step.frame.scales[i] = fminf(fmaxf(scale, step.frame.floor), step.frame.cap);
    }
  }

  __device__ __forceinline__ void into_sink(const Instruction& op, const Corner& corner,
                                            const Patch& patch) const {
    if (op.sink == Sink::descent) {
      weight_at(corner).descend(patch);
    } else if (op.sink == Sink::frame) {
      weight_at(corner).store(job_.step.frame.basis, patch);
      weight_at(corner).store(job_.step.weight.data, scaled(patch, corner));
    } else if (is_square(op.result.buffer)) {
      store_mirrored(corner, patch, [&](const Corner& at, const Square& part) { store(op.result, at, part); });
    } else {
      store(op.result, corner, patch);
      if (op.copy) store(op.copy, corner, patch);
    }
  }

  const Job& job_;
  int matrix_, rank_, warp_;
};

}  // namespace gyre::kernels::cuda::polar
