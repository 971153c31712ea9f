#include <fmt/core.h>

#include <array>
#include <cmath>

#include "kernels/parity/parity.hpp"

namespace gyre::kernels::parity {
namespace {

struct Extent {
  Index count, rows, cols;

  /// Sets each axis to 1 whose bit is on in the low three of `axes`.
  OperandSpec collapsed(std::uint64_t axes, DType dtype, Layout layout) const {
    return {axes & 1U ? 1 : rows, axes & 2U ? 1 : cols, dtype, layout, axes & 4U ? 1 : count};
  }
  std::string text() const { return fmt::format("{}x{}x{}", count, rows, cols); }
};

constexpr std::array<Extent, 9> extents{{{1, 0, 5},
                                         {1, 1, 1},
                                         {1, 9, 1},
                                         {2, 3, 7},
                                         {1, 2, 16},
                                         {3, 17, 33},
                                         {1, 2, 1031},
                                         {2, 300, 5},
                                         {1, 130, 520}}};

/// Seeded choices of dtype and layout.
struct Choices {
  Random random;
  DType precision;
  bool plain_rows = false;

  DType dtype(Index draw) const { return random.below(3, draw) == 0 ? DType::f32 : precision; }
  Layout layout(Index draw) const {
    if (plain_rows) return Layout::padded_rows;
    return static_cast<Layout>(random.below(3, random.below(2, 9) == 0 ? 8 : draw));
  }
  std::uint64_t broadcast(Index draw) const { return random.below(2, draw) == 0 ? 0 : random.bits(draw + 20); }
};

Case map_case(MapOp op, const Extent& extent, const Choices& choose) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    OperandSpec a = extent.collapsed(choose.broadcast(0), choose.dtype(1), choose.layout(2));
    OperandSpec b = extent.collapsed(choose.broadcast(3), choose.dtype(4), choose.layout(5));
    a.deviation = op == MapOp::gelu || op == MapOp::gelu_backward ? 3 : 1;
    if (op == MapOp::log || op == MapOp::sqrt) a.mean = 8;
    if (op == MapOp::divide || op == MapOp::quotient) b.mean = 8;
    const View out = operands.output(extent.collapsed(0, choose.precision, choose.layout(6)));
    const bool in_place = a.mean == 0 && choose.random.below(4, 7) == 0;
    const float alpha = op == MapOp::scale && choose.random.below(2, 11) == 0 ? 1 : -0.5F;
    backend.map({op, out, in_place ? out : operands.input(a), operands.input(b), alpha, 1.25F,
                 choose.random.below(3, 10) == 0});
  };
  return {"map", choose.precision, fmt::format("op {} on {}", static_cast<int>(op), extent.text()),
          storage_tolerance(choose.precision), call};
}

Case reduce_case(ReduceOp op, const Extent& extent, std::uint64_t axes, const Choices& choose) {
  const DType out_dtype = choose.dtype(0);
  const auto call = [=](const Backend& backend, Operands& operands) {
    OperandSpec a = extent.collapsed(0, choose.precision, choose.layout(1));
    a.mean = op == ReduceOp::max ? -10 : 1;
    if (op == ReduceOp::norm && choose.random.below(2, 7) == 0)
      a.deviation = 1e30F;  // Its squares overflow f32.
    OperandSpec b = extent.collapsed(choose.broadcast(2), choose.dtype(3), choose.layout(4));
    b.mean = 2;
    backend.reduce({op, operands.output(extent.collapsed(axes, out_dtype, choose.layout(5))), operands.input(a),
                    op == ReduceOp::dot ? operands.input(b) : View{}, 0.5F, choose.random.below(3, 6) == 0});
  };
  return {"reduce", choose.precision,
          fmt::format("op {} on {}, axes {:03b}", static_cast<int>(op), extent.text(), axes),
          storage_tolerance(out_dtype), call};
}

Case dropout_case(Index size, DType dtype) {
  return {"dropout", dtype, fmt::format("{} elements", size), storage_tolerance(dtype),
          [=](const Backend& backend, Operands& operands) {
            backend.dropout(
                {operands.output({1, size, dtype}), operands.input({1, size, dtype}), 0.3F, Random(5), 11});
          }};
}

/// Zeros, and signs whose product underflows.
Case edge_case(MapOp op) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    constexpr std::array a{0.F, 0.F, 2.F, -1e-30F, 1e-30F, -3.F}, b{0.F, -1.F, 0.F, 1e-30F, 1e-30F, -2.F};
    const auto row = [&](const auto& values) {
      return View::dense(operands.input_row_from(values.data(), values.size()), DType::f32, 1, 1,
                         values.size());
    };
    backend.map({op, operands.output({1, a.size()}), row(a), row(b)});
  };
  return {"map", DType::f32, fmt::format("op {} at zero", static_cast<int>(op)), storage_tolerance(DType::f32),
          call};
}

Case uniform_case(Index size) {
  return {"uniform", DType::f32, fmt::format("{} elements", size), 1e-8,
          [=](const Backend& backend, Operands& operands) {
            backend.uniform({operands.output_row(size), size, Random(5)});
          }};
}

/// Rows past the number of columns have nothing left.
Case gram_schmidt_case(const Extent& extent) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    backend.gram_schmidt({operands.output(extent.collapsed(0, DType::f32, Layout::padded_rows)), 1e-3F});
  };
  return {"gram_schmidt", DType::f32, extent.text(), 1e-5, call};
}

/// Every score is tied with others.
Case top_choices_case(const Extent& extent) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    std::vector<float> scores(extent.count * extent.cols);
    for (Index i = 0; i < std::ssize(scores); ++i) scores[i] = Random().below(extent.cols / 3 + 1, i);
    backend.top_choices({operands.output(extent.collapsed(0, DType::f32, Layout::padded_rows)),
                         operands.input_row_from(scores.data(), std::ssize(scores))});
  };
  return {"top_choices", DType::f32, extent.text(), 1e-8, call};
}

Case adam_case(Index size, Index step) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    float* squares = operands.output({.rows = 1, .cols = size, .mean = 8}).at<float>(0, 0);
    backend.adam({operands.output_row(size), operands.output_row(size), squares, operands.input_row(size), size,
                  0.9, 0.95, 0.01F, step});
  };
  return {"adam", DType::f32, fmt::format("{} elements, step {}", size, step), storage_tolerance(DType::f32),
          call};
}

}  // namespace

void add_elementwise_cases(std::vector<Case>& cases) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const auto choices = [&] { return Choices{Random(cases.size()), precision}; };
    for (const Extent& extent : extents) {
      const bool large = extent.rows * extent.cols > 10'000;
      for (int op = 0; op <= static_cast<int>(MapOp::relu_backward); op += large ? 5 : 1) {
        cases.push_back(map_case(static_cast<MapOp>(op), extent, choices()));
      }
      for (const ReduceOp op : {ReduceOp::sum, ReduceOp::dot, ReduceOp::norm, ReduceOp::max}) {
        for (std::uint64_t axes = 1; axes < (large ? 3 : 8); ++axes)
          cases.push_back(reduce_case(op, extent, axes, choices()));
      }
    }
    for (const Index size : {0, 1, 15, 16, 17, 70'001}) {
      cases.push_back(dropout_case(size, precision));
      cases.push_back(adam_case(size, precision == DType::f32 ? 1 : 40));
    }
  }
  for (const MapOp op : {MapOp::sign, MapOp::agree, MapOp::quotient}) cases.push_back(edge_case(op));
  for (const Index size : {0, 17, 70'001}) cases.push_back(uniform_case(size));
  for (const Extent& extent : {Extent{1, 1, 1}, {2, 3, 7}, {3, 17, 53}, {2, 35, 601}}) {
    cases.push_back(gram_schmidt_case(extent));
    cases.push_back(top_choices_case(extent));
  }
  cases.push_back(gram_schmidt_case({2, 6, 3}));
}

void add_gpu_elementwise_cases(std::vector<Case>& cases) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const auto choices = [&] { return Choices{Random(cases.size()), precision, true}; };
    for (int op = 0; op <= static_cast<int>(MapOp::relu_backward); ++op) {
      cases.push_back(map_case(static_cast<MapOp>(op), {2, 19, 36}, choices()));
    }
    for (std::uint64_t axes = 1; axes < 8; ++axes) {
      const auto op = static_cast<ReduceOp>((axes + (precision == DType::f32 ? 0 : 2)) % 4);
      cases.push_back(reduce_case(op, {3, 19, 36}, axes, choices()));
      // Totals that span several blocks: down the rows, and along them.
      if ((axes & 1U) != 0) cases.push_back(reduce_case(op, {2, 530, 36}, axes, choices()));
      if ((axes & 6U) == 2) cases.push_back(reduce_case(op, {1, 2, 17'004}, axes, choices()));
    }
    cases.push_back(dropout_case(2052, precision));
    cases.push_back(adam_case(2052, 3));
  }
  cases.push_back(uniform_case(2052));
  cases.push_back(gram_schmidt_case({2, 19, 1100}));
  cases.push_back(top_choices_case({2, 40, 132}));
}

}  // namespace gyre::kernels::parity
