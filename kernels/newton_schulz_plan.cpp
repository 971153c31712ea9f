#include "kernels/newton_schulz_plan.hpp"

#include <array>
#include <cmath>

namespace gyre::kernels {
namespace {

/// How many steps the next group takes. Rounding in R grows by a² a step, so the product of the a's is limited.
/// After the first group X's own rounding has grown too, and the limit is tighter. In bf16, a product of 13
/// already lets an ill-conditioned X overshoot, and one of 16 lets it diverge.
std::size_t group_size(std::span<const Quintic> steps, const View& x, bool first) {
  if (2 * x.cols <= 3 * x.rows) return 1;
  const double limit = x.dtype == DType::bf16 ? 12 : first ? 48 : 16;
  std::size_t size = 1;
  double growth = std::abs(steps[0].a);
  while (size < steps.size() && (growth *= std::abs(steps[size].a)) <= limit) ++size;
  return size;
}

/// target = the steps applied to x.
void plan_group(Planned target, Planned x, std::span<const Quintic> steps, DType precision,
                FunctionRef<void(const PlannedProduct&)> take) {
  const Planned r = Planned::r;
  Planned z = Planned::z, q = Planned::q, spare = Planned::spare;
  take({r, x, x});
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Quintic step = steps[i].in(precision);
    const Planned factor = step.c == 0 ? Planned::none : r;
    take({.c = z,
          .a = factor,
          .b = factor,
          .alpha = static_cast<float>(step.c),
          .addend = r,
          .beta = static_cast<float>(step.b),
          .diagonal = static_cast<float>(step.a)});
    if (i + 1 < steps.size()) {
      take({spare, z, r});
      take({r, spare, z});
    }
    if (i > 0) take({spare, z, q});
    std::swap(q, i > 0 ? spare : z);
  }
  take({target, q, x});
}

}  // namespace

void plan_newton_schulz(std::span<const Quintic> steps, const View& x,
                        FunctionRef<void(const PlannedProduct&)> take) {
  Planned current = Planned::x, next = Planned::next_x;
  for (std::size_t done = 0; done < steps.size(); std::swap(current, next)) {
    const auto group = steps.subspan(done, group_size(steps.subspan(done), x, done == 0));
    done += group.size();
    plan_group(done == steps.size() ? Planned::out : next, current, group, x.dtype, take);
  }
}

void run_newton_schulz_plan(std::span<const Quintic> steps, const NewtonSchulzMatrices& matrices,
                            void (*gemm)(const Gemm&)) {
  const Index size = matrices.x.rows;
  const auto square = [&](Index i) { return matrices.squares.row_range(i * size, size); };
  const std::array views{View(),    matrices.out, matrices.x, matrices.next_x,
                         square(0), square(1),    square(2),  square(3)};
  const auto view = [&](Planned matrix) { return views[static_cast<std::size_t>(matrix)]; };

  plan_newton_schulz(steps, matrices.x, [&](const PlannedProduct& product) {
    const bool multiplies = product.a != Planned::none, symmetric = is_square(product.c);
    const View a = multiplies ? view(product.a) : square(0).col_range(0, 0);
    const View b = multiplies ? view(product.b) : a.transposed();
    gemm({.c = view(product.c),
          .a = a,
          .b = symmetric && multiplies && !is_square(product.b) ? b.transposed() : b,
          .precision = matrices.x.dtype,
          .alpha = product.alpha,
          .addend = view(product.addend),
          .beta = product.beta,
          .diagonal = product.diagonal,
          .symmetric = symmetric && multiplies});
  });
}

}  // namespace gyre::kernels
