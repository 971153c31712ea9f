#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/runs.hpp"

// Short sums run in f32 and their totals in double, so the error does not grow with the length. One thread owns
// each result.

namespace gyre::kernels::GYRE_ISA {
namespace {

/// How many rows are summed in f32 before they join the totals.
constexpr Index rows_per_partial = 128;

/// Unlike `max`, keeps a NaN on either side.
template <class T>
T larger(T a, T b) {
  return (a <= infinity) == 0 || a > b ? a : b;
}

float identity_of(ReduceOp op) { return op == ReduceOp::max ? -infinity : 0; }
double joined(ReduceOp op, double total, double part) {
  return op == ReduceOp::max ? larger(total, part) : total + part;
}

float finished(const Reduce& op, double total) {
  return static_cast<float>(op.alpha * (op.op == ReduceOp::norm ? std::sqrt(total) : total));
}

/// Calls body with the step of sum, dot or max: step(partial, i, extent) takes in the vector at element i.
template <class Body>
void with_step(ReduceOp op, const float* a, const float* b, const Body& body) {
  if (op == ReduceOp::sum) {
    body([=](Vec sum, Index i, auto extent) { return sum + load(a + i, extent); });
  } else if (op == ReduceOp::dot) {
    body([=](Vec sum, Index i, auto extent) { return sum + load(a + i, extent) * load(b + i, extent); });
  } else {
    body([=](Vec peak, Index i, auto extent) {
      return larger(peak, fill_rest(load(a + i, extent), extent, -infinity));
    });
  }
}

/// Calls visit(matrix, row) for each row of a that feeds the result at (matrix, row).
template <class Visit>
void for_each_source_row(const Reduce& op, Index matrix, Index row, const Visit& visit) {
  const Index matrices = op.out.count == 1 ? op.a.count : 1, rows = op.out.rows == 1 ? op.a.rows : 1;
  for (Index m = matrix; m < matrix + matrices; ++m) {
    for (Index i = row; i < row + rows; ++i) visit(m, i);
  }
}

/// One result, from whole rows.
void reduce_along_rows(const Reduce& op, const Run& result) {
  RunBuffer a_buffer, b_buffer;
  double total = identity_of(op.op);
  for_each_source_row(op, result.matrix, result.row, [&](Index matrix, Index row) {
    for (Index col = 0; col < op.a.cols; col += run_length) {
      const Run run{matrix, row, col, std::min(run_length, op.a.cols - col)};
      const float* a = read_run(op.a, run, a_buffer);
      if (op.op == ReduceOp::norm) {
        total += sum_of_squares(a, run.size);
        continue;
      }
      Vec partial = splat(identity_of(op.op));
      with_step(op.op, a, read_run(op.b, run, b_buffer), [&](const auto& step) {
        for_each_vector(run.size, [&](Index i, auto extent) { partial = step(partial, i, extent); });
      });
      total =
          joined(op.op, total, op.op == ReduceOp::max ? fold_lanes(partial, larger<Vec>) : sum_lanes(partial));
    }
  });
  a_buffer.values[0] = finished(op, total);
  write_run(op.out, result, a_buffer.values, op.accumulate);
}

/// A run of results, each from its column.
void reduce_across_rows(const Reduce& op, const Run& result) {
  RunBuffer a_buffer, b_buffer, partials;
  double totals[run_length];
  for (Index i = 0; i < round_up(result.size, lanes); ++i) totals[i] = partials.values[i] = identity_of(op.op);
  const auto join_partials = [&] {
    for (Index i = 0; i < result.size; ++i) {
      totals[i] = joined(op.op, totals[i], std::exchange(partials.values[i], identity_of(op.op)));
    }
  };
  Index rows_taken = 0;
  for_each_source_row(op, result.matrix, result.row, [&](Index matrix, Index row) {
    const Run run{matrix, row, result.col, result.size};
    const float* a = read_run(op.a, run, a_buffer);
    if (op.op == ReduceOp::norm) {
      for (Index i = 0; i < run.size; ++i) totals[i] += double{a[i]} * a[i];
      return;
    }
    with_step(op.op, a, read_run(op.b, run, b_buffer), [&](const auto& step) {
      for_each_vector(run.size, [&](Index i, auto extent) {
        store(partials.values + i, step(load(partials.values + i), i, extent));
      });
    });
    if (++rows_taken % rows_per_partial == 0) join_partials();
  });
  join_partials();
  for (Index i = 0; i < result.size; ++i) partials.values[i] = finished(op, totals[i]);
  write_run(op.out, result, partials.values, op.accumulate);
}

}  // namespace

double sum_of_squares(const float* values, Index count) {
  Doubles sums[4] = {};
  const auto add = [&](int pair, Vec x) {
    sums[2 * pair] += lower_doubles(x) * lower_doubles(x);
    sums[2 * pair + 1] += upper_doubles(x) * upper_doubles(x);
  };
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    add(0, load(values + i));
    add(1, load(values + i + lanes));
  }
  for_each_vector(count - i, [&](Index rest, auto extent) { add(0, load(values + i + rest, extent)); });
  const Doubles sum = sums[0] + sums[1] + sums[2] + sums[3];
  double total = 0;
  for (int lane = 0; lane < lanes / 2; ++lane) total += sum[lane];
  return total;
}

void reduce(const Reduce& given) {
  Reduce op = given;
  op.b = op.b.broadcast_to(op.a);
  if (op.out.size() == 1 && op.a.size() > 0) {
    lengthen_rows({&op.a, &op.b});
  } else if (op.a.col_stride != 1 && op.a.row_stride == 1) {
    for (View* view : {&op.out, &op.a, &op.b}) *view = view->transposed();
  }
  const View& out = op.out;
  const Index runs_per_row = ceil_div(out.cols, run_length), runs = out.count * out.rows * runs_per_row;
  if (runs == 0) return;
  parallel_ranges(runs, row_grain(op.a.size() / runs), [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      const Index line = i / runs_per_row, col = i % runs_per_row * run_length;
      const Run result{line / out.rows, line % out.rows, col, std::min(run_length, out.cols - col)};
      (out.cols == 1 ? reduce_along_rows : reduce_across_rows)(op, result);
    }
  });
}

}  // namespace gyre::kernels::GYRE_ISA
