#include <cmath>

#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"

// A step is X ← ZX with Z = aI + bR + cR² and R = XXᵀ. Every product but ZX is symmetric, and costs half.
// A long X takes its steps in groups that touch it only twice: R ← ZRZ follows X, Q ← ZQ collects the steps,
// and X ← QX ends the group.

namespace gyre::kernels::GYRE_ISA {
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

/// target = x/‖x‖. The factor may be past f32's range, but its square root is not.
void normalize(const View& target, const View& x) {
  const float* source = x.at<float>(0, 0);
  const double squares = sum_of_squares(source, x.size());
  const float root = squares == 0 ? 0 : static_cast<float>(1 / std::sqrt(std::sqrt(squares)));
  with_elements(target, [&](auto* data) {
    parallel_ranges(x.size(), streaming_grain, [&](Index first, Index last) {
      for_each_vector(last - first, [&](Index i, auto extent) {
        store(data + first + i, load(source + first + i, extent) * root * root, extent);
      });
    });
  });
}

/// A matrix of scratch.
struct Buffer {
  Block block;
  View view;

  Buffer(DType dtype, Index rows, Index cols)
      : block(rows * cols * size_of(dtype)), view(View::dense(block.data(), dtype, 1, rows, cols)) {}
};

/// target = the steps applied to x, both laid wide.
void apply_group(const View& target, const View& x, std::span<const Quintic> steps, DType precision) {
  const Index size = x.rows;
  const Buffer buffers(precision, 4 * size, size);
  const auto square = [&](Index i) { return buffers.view.row_range(i * size, size); };
  View r = square(0), z = square(1), q = square(2), spare = square(3);
  const auto symmetric_product = [&](const View& c, const View& a, const View& b) {
    gemm({.c = c, .a = a, .b = b, .precision = precision, .symmetric = true});
  };

  symmetric_product(r, x, x.transposed());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Index depth = steps[i].c == 0 ? 0 : size;  // A cubic has no R².
    gemm({.c = z,
          .a = r.col_range(0, depth),
          .b = r.row_range(0, depth),
          .precision = precision,
          .alpha = static_cast<float>(steps[i].c),
          .addend = r,
          .beta = static_cast<float>(steps[i].b),
          .diagonal = static_cast<float>(steps[i].a),
          .symmetric = depth > 0});
    if (i + 1 < steps.size()) {
      symmetric_product(spare, z, r);
      symmetric_product(r, spare, z);
    }
    if (i > 0) symmetric_product(spare, z, q);
    std::swap(q, i > 0 ? spare : z);
  }
  gemm({.c = target, .a = q, .b = x, .precision = precision});
}

void orthogonalize(const NewtonSchulz& op, const View& out, const View& in) {
  const Buffer first(op.precision, in.rows, in.cols), second(op.precision, in.rows, in.cols);
  View x = first.view, next = second.view;
  if (op.normalize) {
    normalize(x, in);
  } else {
    map({.op = MapOp::scale, .out = x, .a = in});
  }
  for (std::size_t done = 0; done < op.steps.size(); std::swap(x, next)) {
    const auto group = op.steps.subspan(done, group_size(op.steps.subspan(done), x.wide(), done == 0));
    done += group.size();
    apply_group((done == op.steps.size() ? out : next).wide(), x.wide(), group, op.precision);
  }
}

}  // namespace

void newton_schulz(const NewtonSchulz& op) {
  if (op.x.size() == 0) return;
  const auto run = [&](Index i) { orthogonalize(op, op.out.matrix(i), op.x.matrix(i)); };
  // A thread takes whole matrices. Those left over for the last round share the threads, if they are large.
  const Index shared = op.x.rows * op.x.cols >= streaming_grain ? op.x.count % available_threads() : 0;
  parallel_for(op.x.count - shared, run);
  for (Index i = op.x.count - shared; i < op.x.count; ++i) run(i);
}

}  // namespace gyre::kernels::GYRE_ISA
