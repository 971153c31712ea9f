#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/vec.hpp"

namespace gyre::kernels::GYRE_ISA {

void gram_schmidt(const GramSchmidt& op) {
  const View& x = op.rows;
  const auto orthonormalize = [&](Index matrix) {
    for (Index i = 0; i < x.rows; ++i) {
      float* row = x.at<float>(matrix, i);
      const double length = std::sqrt(sum_of_squares(row, x.cols));
      const float factor = length < op.least_length ? 0 : static_cast<float>(1 / length);
      for_each_vector(x.cols,
                      [&](Index j, auto extent) { store(row + j, load(row + j, extent) * factor, extent); });
      for (Index next = i + 1; next < x.rows; ++next) {
        float* later = x.at<float>(matrix, next);
        Vec products{};
        for_each_vector(
            x.cols, [&](Index j, auto extent) { products += load(row + j, extent) * load(later + j, extent); });
        const float overlap = sum_lanes(products);
        for_each_vector(x.cols, [&](Index j, auto extent) {
          store(later + j, load(later + j, extent) - overlap * load(row + j, extent), extent);
        });
      }
    }
  };
  parallel_for(x.count, orthonormalize, x.size() * x.rows >= streaming_grain);
}

void top_choices(const TopChoices& op) {
  const View& out = op.out;
  map({.op = MapOp::fill, .out = out, .alpha = 0});
  for (Index matrix = 0; matrix < out.count; ++matrix) {
    const float* scores = op.scores + matrix * out.cols;
    for (Index i = 0; i < out.cols; ++i) {
      Index place = 0;
      for (Index j = 0; j < i; ++j) place += scores[j] >= scores[i] ? 1 : 0;
      for (Index j = i; j < out.cols; ++j) place += scores[j] > scores[i] ? 1 : 0;
      if (place < out.rows) *out.at<float>(matrix, place, i) = 1;
    }
  }
}

}  // namespace gyre::kernels::GYRE_ISA
