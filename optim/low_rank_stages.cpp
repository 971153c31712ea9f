#include <cmath>

#include "optim/stages.hpp"

// Dion and Dion2 step along part of a sum of gradients, and take only that part out of it. X is that sum, laid
// wide.

namespace gyre::optim::stages {
namespace {

using kernels::as_matrices;
using kernels::MapOp;
using kernels::View;

Index short_side(const Tensor& weight) { return std::min(weight.size(1), weight.size(2)); }
Index long_side(const Tensor& weight) { return std::max(weight.size(1), weight.size(2)); }

/// ⌈fraction·short side⌉, where 0.1 of 30 is 3 although 0.1 is not exact.
Index rank_of(const Tensor& weight, double fraction) {
  return static_cast<Index>(std::ceil(fraction * (1 - 1e-12) * short_side(weight)));
}

Tensor matrices_like(const Tensor& weight, Index rows, Index cols) {
  return weight.empty_like({weight.size(0), rows, cols}, DType::f32);
}

/// Scales each row to length 1, and returns the lengths. Zero rows stay.
Tensor normalize_rows(const Tensor& x) {
  Tensor lengths = matrices_like(x, x.size(1), 1);
  norm(lengths, x);
  map(MapOp::quotient, x, x, lengths);
  return lengths;
}

/// The Q of a QR factorisation, by rows: block Gram-Schmidt, each block twice, which is enough in any
/// condition. A row that depends on the earlier ones, as far as f32 can tell, becomes zero.
void orthonormalize_rows(const Tensor& x) {
  constexpr Index block_rows = 16;
  constexpr float rounding = 1e-5F;
  const kernels::Backend& backend = kernels::on(x);
  normalize_rows(x);
  for (Index first = 0; first < x.size(1); first += block_rows) {
    const View earlier = as_matrices(x).row_range(0, first);
    const View block = as_matrices(x).row_range(first, std::min(block_rows, x.size(1) - first));
    const Tensor overlaps = matrices_like(x, block.rows, first);
    for (int round = 0; round < 2; ++round) {
      if (first > 0) {
        backend.gemm({as_matrices(overlaps), block, earlier.transposed()});
        backend.gemm({.c = block, .a = as_matrices(overlaps), .b = earlier, .alpha = -1, .addend = block});
      }
      backend.gram_schmidt({block, rounding});
    }
  }
}

}  // namespace

// P, Q and R are kept transposed: P = orthonormal rows of Q·X, R = P·Xᵀ, X ← X − (1 − β)·RᵀP, D = QᵀP.
Stage dion(double beta, double fraction, Random random) {
  const auto start = [=](Slot& slot) {
    const Shape shape{slot.weight.size(0), rank_of(slot.weight, fraction), short_side(slot.weight)};
    slot.add("dion.sum", slot.weight.shape());
    slot.add("dion.basis", shape);
    // No step makes the basis zero, so any other is a lender's, from steps already taken.
    if (norm(slot["dion.basis"]) == 0) slot["dion.basis"].copy_from(random.fork(slot.name).normal(shape));
  };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor &sum = slot["dion.sum"], &q = slot["dion.basis"];
    const auto laid = [&](const Tensor& matrices) { return as_matrices(matrices).transposed().wide(); };
    const kernels::Backend& backend = kernels::on(sum);
    combine(sum, 1, sum, 1, update.rewrite_direction());

    const Tensor p = matrices_like(sum, q.size(1), long_side(sum)), r = q.empty_like();
    const View x = laid(sum);
    backend.gemm({as_matrices(p), as_matrices(q), x});
    orthonormalize_rows(p);
    backend.gemm({as_matrices(r), as_matrices(p), x.transposed()});
    backend.gemm({.c = x,
                  .a = as_matrices(r).transposed(),
                  .b = as_matrices(p),
                  .alpha = static_cast<float>(beta - 1),
                  .addend = x});
    // Q takes R's rows at length 1, and keeps its own where R has none.
    add_product(q, -1, q, mapped(MapOp::sign, normalize_rows(r)));
    combine(q, 1, q, 1, r);
    backend.gemm({laid(update.direction), as_matrices(q).transposed(), as_matrices(p), update.precision});
  };
  return {.name = "dion", .start = start, .apply = apply, .products = 12};
}

// With S the chosen rows of the identity: D = Sᵀ·NS(S·X), and X ← X − (1 − β)·SᵀS·X.
Stage dion2(double beta, double fraction, const std::vector<Quintic>& steps) {
  const auto start = [](Slot& slot) { slot.add("dion2.sum", slot.weight.shape()); };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor& sum = slot["dion2.sum"];
    const kernels::Backend& backend = kernels::on(sum);
    combine(sum, 1, sum, 1, update.rewrite_direction());

    const Tensor per_line = sum.empty_like(sum.shape().with(sum.size(1) > sum.size(2) ? 1 : 2, 1), DType::f32);
    dot(per_line, sum, mapped(MapOp::sign, sum));
    const Tensor choices = matrices_like(sum, rank_of(sum, fraction), short_side(sum));
    backend.top_choices({as_matrices(choices), per_line.data()});

    const Tensor chosen = matrices_like(sum, choices.size(1), long_side(sum));
    backend.gemm({as_matrices(chosen), as_matrices(choices), as_matrices(sum).wide()});
    iterate(chosen, chosen, steps, update.precision);
    backend.gemm({as_matrices(update.direction).wide(), as_matrices(choices).transposed(), as_matrices(chosen),
                  update.precision});
    backend.reduce({kernels::ReduceOp::sum, as_matrices(per_line.reshape({sum.size(0), 1, short_side(sum)})),
                    as_matrices(choices)});
    add_product(sum, beta - 1, sum, per_line);
  };
  return {.name = "dion2", .start = start, .apply = apply, .products = 4};
}

}  // namespace gyre::optim::stages
