#include "core/parallel.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/operands.hpp"

namespace gyre::kernels::GYRE_ISA {
namespace {

/// Rows whose affine gradients are summed together. It is fixed, so that threads cannot change the order.
constexpr Index rows_per_chunk = 128;

/// Lane i is the sum of term(i, col, extent) over row i, for up to `lanes` rows. They add up side by side, and
/// one transposition then does all their sums across lanes.
template <class Term>
Vec row_sums(Index rows, Index width, const Term& term) {
  Square sums = {};
  for_each_vector(width, [&](Index col, auto extent) {
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) sums[i] += fill_rest(term(std::min(i, rows - 1), col, extent), extent, 0);
  });
  transpose(sums);
  for (Index i = 1; i < lanes; ++i) sums[0] += sums[i];
  return sums[0];
}

template <class X, class Y>
void normalize_rows(const LayerNorm& op, const X* x, Y* y, float* moments, Index rows) {
  const Index width = op.x.cols;
  const auto read = [&](Index i, Index col, auto extent) {
    return load(x + i * op.x.row_stride + col, extent);
  };
  const Vec mean = op.centred ? row_sums(rows, width, read) / static_cast<float>(width) : Vec{};
  const Vec squares = row_sums(rows, width, [&](Index i, Index col, auto extent) {
    const Vec centred = read(i, col, extent) - mean[i];
    return centred * centred;
  });
  const Vec scale = 1 / sqrt(squares / static_cast<float>(width) + op.epsilon);
  for (Index i = 0; i < rows; ++i) {
    const float row_mean = moments[2 * i] = mean[i], row_scale = moments[2 * i + 1] = scale[i];
    for_each_vector(width, [&](Index col, auto extent) {
      const Vec normalised = (read(i, col, extent) - row_mean) * row_scale;
      const Vec shift = op.shift != nullptr ? load(op.shift + col, extent) : Vec{};
      store(y + i * op.y.row_stride + col, normalised * load(op.gain + col, extent) + shift, extent);
    });
  }
}

/// Adds this row's terms to the gradients of gain and shift, which are padded to whole vectors.
template <class X, class Y>
void differentiate_row(const LayerNormBackward& op, Index row, const X* x, const Y* dy, X* dx, float* dgain,
                       float* dshift) {
  const Index width = op.x.cols;
  const float mean = op.moments[2 * row], scale = op.moments[2 * row + 1];
  const auto normalised = [&](Index col, auto extent) { return (load(x + col, extent) - mean) * scale; };
  Vec sum_g{}, sum_g_normalised{};
  for_each_vector(width, [&](Index col, auto extent) {
    const Vec upstream = load(dy + col, extent), gain = load(op.gain + col, extent);
    const Vec product = upstream * normalised(col, extent);
    sum_g += gain * upstream;
    sum_g_normalised += gain * product;
    store(dgain + col, load(dgain + col) + product);
    store(dshift + col, load(dshift + col) + upstream);
  });
  const float mean_g = op.centred ? sum_lanes(sum_g) / width : 0;
  const float mean_g_normalised = sum_lanes(sum_g_normalised) / width;
  for_each_vector(width, [&](Index col, auto extent) {
    const Vec g = load(op.gain + col, extent) * load(dy + col, extent);
    const Vec before = op.accumulate ? load(dx + col, extent) : Vec{};
    store(dx + col, before + (g - mean_g - normalised(col, extent) * mean_g_normalised) * scale, extent);
  });
}

}  // namespace

void layer_norm(const LayerNorm& op) {
  parallel_ranges(op.x.rows, round_up(row_grain(op.x.count * op.x.cols), lanes), [&](Index first, Index last) {
    for (Index row = first; row < last; row += lanes) {
      for (Index m = 0; m < op.x.count; ++m) {
        with_elements(op.x.matrix(m), row, 0, [&](const auto* x) {
          with_elements(op.y.matrix(m), row, 0, [&](auto* y) {
            normalize_rows(op, x, y, op.moments + 2 * (m * op.x.rows + row),
                           std::min<Index>(lanes, last - row));
          });
        });
      }
    }
  });
}

void layer_norm_backward(const LayerNormBackward& op) {
  const Index width = op.x.cols, padded = round_up(width, lanes), chunks = ceil_div(op.x.rows, rows_per_chunk);
  const Scratch partials(chunks * 2 * padded);
  const auto differentiate_chunk = [&](Index chunk) {
    float* dgain = partials.data() + chunk * 2 * padded;
    std::memset(dgain, 0, 2 * padded * sizeof(float));
    for (Index row = chunk * rows_per_chunk; row < std::min(op.x.rows, (chunk + 1) * rows_per_chunk); ++row) {
      for (Index m = 0; m < op.x.count; ++m) {
        with_elements(op.x.matrix(m), row, 0, [&]<class X>(const X* x) {
          with_elements(op.dy.matrix(m), row, 0, [&](const auto* dy) {
            differentiate_row(op, m * op.x.rows + row, x, dy, op.dx.at<X>(m, row), dgain, dgain + padded);
          });
        });
      }
    }
  };
  parallel_for(chunks, differentiate_chunk, op.x.size() >= streaming_grain);
  reduce({.op = ReduceOp::sum,
          .out = View::dense(op.affine_gradients, DType::f32, 1, 2, width),
          .a = View::dense(partials.data(), DType::f32, chunks, 2, padded).col_range(0, width)});
}

}  // namespace gyre::kernels::GYRE_ISA
