#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/runs.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

Vec sign(Vec x) { return x > 0 ? splat(1) : x < 0 ? splat(-1) : Vec{}; }

void map_run(const Map& op, float* out, const float* a, const float* b, Index size) {
  const auto unary = [&](const auto& formula) {
    for_each_vector(size, [&](Index i, auto extent) { store(out + i, formula(load(a + i, extent)), extent); });
  };
  const auto binary = [&](const auto& formula) {
    for_each_vector(size, [&](Index i, auto extent) {
      store(out + i, formula(load(a + i, extent), load(b + i, extent)), extent);
    });
  };
  const Vec alpha = splat(op.alpha), beta = splat(op.beta);
  switch (op.op) {
    case MapOp::fill: return unary([=](Vec) { return alpha; });
    case MapOp::scale: return unary([=](Vec x) { return alpha * x; });
    case MapOp::combine: return binary([=](Vec x, Vec y) { return alpha * x + beta * y; });
    case MapOp::multiply: return binary([=](Vec x, Vec y) { return alpha * x * y; });
    case MapOp::divide: return binary([=](Vec x, Vec y) { return alpha * x / y; });
    case MapOp::clamp: return unary([=](Vec x) { return min(beta, max(alpha, x)); });
    case MapOp::exp: return unary([](Vec x) { return exp(x); });
    case MapOp::log: return unary([](Vec x) { return each_lane(x, logf); });
    case MapOp::sqrt: return unary([](Vec x) { return sqrt(x); });
    case MapOp::tanh: return unary([](Vec x) { return each_lane(x, tanhf); });
    case MapOp::sign: return unary([](Vec x) { return sign(x); });
    case MapOp::agree: return binary([](Vec x, Vec y) { return sign(x) * sign(y) < 0 ? Vec{} : splat(1); });
    case MapOp::quotient: return binary([=](Vec x, Vec y) { return y == 0 ? Vec{} : alpha * x / y; });
    case MapOp::gelu: return unary([](Vec x) { return gelu(x).value; });
    case MapOp::gelu_backward: return binary([](Vec x, Vec dy) { return dy * gelu(x).slope; });
    case MapOp::tanh_backward: return binary([](Vec y, Vec dy) { return dy * (1 - y * y); });
    case MapOp::relu_backward: return binary([](Vec x, Vec dy) { return x > 0 ? dy : Vec{}; });
  }
}

/// A copy between contiguous rows, of any dtypes. Short rows would otherwise cost more to find than to move.
void copy_rows(const View& out, const View& in, bool accumulate) {
  parallel_ranges(out.count * out.rows, row_grain(out.cols), [&](Index first, Index last) {
    with_elements(out, [=]<class To>(To*) {
      with_elements(in, [=]<class From>(From*) {
        Index matrix = first / out.rows, row = first % out.rows;
        for (Index i = first; i < last; ++i) {
          To* target = out.at<To>(matrix, row);
          const From* source = in.at<From>(matrix, row);
          for_each_vector(out.cols, [&](Index j, auto extent) {
            const Vec value = load(source + j, extent);
            store(target + j, accumulate ? value + load(target + j, extent) : value, extent);
          });
          if (++row < out.rows) continue;
          row = 0;
          ++matrix;
        }
      });
    });
  });
}

}  // namespace

void map(const Map& op) {
  if (op.out.size() == 0) return;
  View out = op.out, a = op.a.broadcast_to(out), b = op.b.broadcast_to(out);
  lengthen_rows({&out, &a, &b});
  const bool is_identity = op.op == MapOp::scale && op.alpha == 1;
  if (is_identity && out.cols <= run_length && out.col_stride == 1 && a.col_stride == 1)
    return copy_rows(out, a, op.accumulate);
  const bool in_place = holds_plain_runs(out) && !op.accumulate, is_copy = is_identity && !in_place;
  const Index runs_per_row = ceil_div(out.cols, run_length);
  const Index grain = row_grain(std::min(out.cols, run_length));
  parallel_ranges(out.count * out.rows * runs_per_row, grain, [&](Index first, Index last) {
    RunBuffer a_buffer, b_buffer, out_buffer;
    Run run{first / runs_per_row / out.rows, first / runs_per_row % out.rows,
            first % runs_per_row * run_length};
    for (Index i = first; i < last; ++i) {
      run.size = std::min(run_length, out.cols - run.col);
      const float* a_run = read_run(a, run, a_buffer);
      float* result = in_place ? out.at<float>(run.matrix, run.row, run.col) : out_buffer.values;
      if (!is_copy) map_run(op, result, a_run, read_run(b, run, b_buffer), run.size);
      if (!in_place) write_run(out, run, is_copy ? a_run : result, op.accumulate);
      run.col += run_length;
      if (run.col < out.cols) continue;
      run = run.row + 1 < out.rows ? Run{run.matrix, run.row + 1} : Run{run.matrix + 1};
    }
  });
}

void dropout(const Dropout& op) {
  const float kept = 1 / (1 - op.rate);
  parallel_ranges(op.x.cols, streaming_grain / 4, [&](Index first, Index last) {
    RunBuffer buffer;
    for (Index col = first; col < last; col += run_length) {
      const Run run{0, 0, col, std::min(run_length, last - col)};
      const float* x = read_run(op.x, run, buffer);
      for (Index i = 0; i < run.size; ++i) {
        // A mask, because a branch on a random draw is mispredicted.
        const std::uint32_t mask = -std::uint32_t{op.random.uniform(op.first_draw + col + i) >= op.rate};
        buffer.values[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x[i] * kept) & mask);
      }
      write_run(op.out, run, buffer.values, false);
    }
  });
}

void uniform(const Uniform& op) {
  parallel_ranges(op.size, streaming_grain, [op](Index first, Index last) {
    for (Index i = first; i < last; ++i)
      op.out[i] = static_cast<std::int32_t>(op.random.bits(i) >> 40) * 0x1p-24F;
  });
}

}  // namespace gyre::kernels::GYRE_ISA
