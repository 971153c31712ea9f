#include <fmt/core.h>

#include <array>
#include <cmath>

#include "kernels/parity/parity.hpp"

namespace gyre::kernels::parity {
namespace {

struct Sizes {
  Index rows, cols, depth, count = 1;
};

/// Either side of every vector, tile and block size, and large enough for threads.
constexpr std::array<Sizes, 19> product_sizes{{{0, 3, 3},
                                               {3, 5, 0},
                                               {1, 1, 1},
                                               {1, 70, 64},
                                               {70, 1, 9},
                                               {2, 7, 3, 3},
                                               {5, 15, 8},
                                               {6, 16, 17},
                                               {7, 17, 31},
                                               {8, 32, 32, 2},
                                               {9, 33, 33},
                                               {16, 31, 64},
                                               {17, 9, 65},
                                               {32, 64, 96},
                                               {49, 40, 16, 5},
                                               {35, 37, 1101},
                                               {9, 35, 4101},
                                               {13, 530, 130},
                                               {401, 50, 70}}};

/// An f32 sum of this many terms whose total is about 1.
double sum_tolerance(Index terms) { return 3e-7 * std::sqrt(terms + 16); }

/// Each bit of `variant` turns on a layout, a dtype or a part of the epilogue.
Case product_case(const Sizes& size, DType precision, std::uint64_t variant) {
  const auto has = [variant](int bit) { return (variant >> bit & 1U) != 0; };
  const auto dtype = [=](int bit) { return has(bit) ? stored_as(precision) : DType::f32; };
  const auto layout = [=](int bit) { return has(bit) ? Layout::padded_columns : Layout::padded_rows; };
  const auto call = [=](const Backend& backend, Operands& operands) {
    const OperandSpec c{size.rows, size.cols, dtype(0), layout(1), size.count};
    const auto deviation = static_cast<float>(1 / std::sqrt(size.depth + 1));
    Gemm op{
        .c = operands.output(c),
        .a = operands.input({size.rows, size.depth, dtype(2), layout(3), size.count}),
        .b = operands.input({size.depth, size.cols, dtype(4), layout(5), has(6) ? 1 : size.count, deviation}),
        .precision = precision,
        .alpha = has(7) ? -0.75F : 1,
        .beta = has(7) ? 0.5F : 1,
        .diagonal = has(8) ? 2.F : 0,
        .gelu = has(9),
        .gelu_form = has(16) ? GeluForm::tanh : GeluForm::exact};
    if (has(10)) op.addend = has(11) ? op.c : operands.input({c.rows, c.cols, dtype(12), c.layout, c.count});
    if (has(13) && c.layout == Layout::padded_rows) op.bias = operands.input({1, size.cols});
    if (has(14) && op.gelu) op.slope = operands.output(c);
    if (has(15)) op.gate = operands.input(c);
    const Block packed(backend.packed_bytes(op.b, precision), operands.device());
    if (has(6)) {
      backend.pack_right({packed.data(), op.b, precision});
      op.packed_b = packed.data();
    }
    backend.gemm(op);
  };
  // An element halfway between two steps of int8 may tip either way.
  const double tolerance = precision == DType::i8 ? 0.02 : sum_tolerance(size.depth);
  return {"gemm", precision,
          fmt::format("{} of {}x{}x{}, variant {:#x}", size.count, size.rows, size.cols, size.depth, variant),
          std::max(tolerance, storage_tolerance(dtype(0))), call};
}

void add_product_cases(std::vector<Case>& cases, DType precision) {
  for (const Sizes& size : product_sizes) {
    const int pairs = size.rows * size.cols * size.depth < 500'000 ? 6 : 2;
    for (int pair = 0; pair < pairs; ++pair) {  // With its complement, so that every bit is seen both ways.
      const std::uint64_t variant = pair == 0 ? 0 : Random(cases.size()).bits(0) & 0x1FFFFU;
      cases.push_back(product_case(size, precision, variant));
      cases.push_back(product_case(size, precision, variant ^ 0x1FFFFU));
    }
  }
}

Case symmetric_case(Index count, Index size, Index depth, DType dtype, Layout layout) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    const View x =
        operands.input({size, depth, dtype, layout, count, static_cast<float>(1 / std::sqrt(depth))});
    backend.gemm({.c = operands.output({size, size, dtype, layout, count}),
                  .a = x,
                  .b = x.transposed(),
                  .precision = dtype,
                  .diagonal = 1,
                  .symmetric = true});
  };
  return {"gemm", dtype, fmt::format("symmetric {}x{}", size, depth),
          std::max(sum_tolerance(depth), storage_tolerance(dtype)), call};
}

Case newton_schulz_case(const Sizes& size, DType precision, float scale, bool cubic) {
  const auto call = [=](const Backend& backend, Operands& operands) {
    const std::vector<Quintic> steps =
        cubic ? std::vector<Quintic>(3, {1.5, -0.5, 0}) : std::vector<Quintic>(5, {3.4445, -4.775, 2.0315});
    const OperandSpec spec{size.rows, size.cols, DType::f32, Layout::dense, size.count, scale};
    const View out = operands.output(spec);
    backend.newton_schulz({out, cubic ? out : operands.input(spec), steps, precision, !cubic});
  };
  // Five steps magnify an error up to 485 times, where the singular values are small.
  const double largest_entry = std::min(1.0, 4 / std::sqrt(std::max(size.rows, size.cols)));
  return {"newton_schulz", precision,
          fmt::format("{} of {}x{} at scale {:g}{}", size.count, size.rows, size.cols, scale,
                      cubic ? ", cubic" : ""),
          precision == DType::bf16 ? 0.08 * largest_entry : 2e-5, call};
}

}  // namespace

std::vector<Case> large_product_cases(int multiprocessors) {
  // Ragged in every size, deeper than a ring of stages, and four tiles of 128×256 each.
  const Sizes size{131, 261, 270, multiprocessors / 4 + 1};
  std::vector<Case> cases;
  for (const DType precision : {DType::f32, DType::bf16}) {
    // Bits 3 and 5 give the operands' four layouts.
    for (const std::uint64_t variant : {0x0015U, 0xFEDDU, 0x10FE0U, 0x103FU}) {
      cases.push_back(product_case(size, precision, variant));
    }
    cases.push_back(symmetric_case(size.count, size.cols, size.depth, precision, Layout::padded_rows));
  }
  return cases;
}

std::vector<Case> cpu_cases() {
  std::vector<Case> cases = all_cases();
  add_product_cases(cases, DType::i8);
  return cases;
}

void add_gemm_cases(std::vector<Case>& cases) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    add_product_cases(cases, precision);
    for (const Layout layout : {Layout::padded_rows, Layout::padded_columns}) {
      for (const Sizes& size : {Sizes{1, 4}, {7, 9}, {32, 64}, {45, 20}, {19, 1100}, {131, 70}}) {
        cases.push_back(symmetric_case(2, size.rows, size.cols, precision, layout));
      }
    }
    cases.push_back(symmetric_case(2, 390, 12, precision, Layout::padded_rows));
    for (const Sizes& size : {Sizes{0, 4},
                              {1, 1},
                              {1, 7},
                              {7, 1},
                              {9, 11, 0, 3},
                              {33, 33},
                              {32, 128, 0, 2},
                              {150, 37},
                              {70, 500}}) {
      cases.push_back(newton_schulz_case(size, precision, 1, false));
      cases.push_back(newton_schulz_case(size, precision,
                                         0.4F / std::sqrt(static_cast<float>(size.rows + size.cols)), true));
    }
    for (const float scale : {0.F, 1e-41F, 1e-30F, 1e30F, 5e37F}) {
      cases.push_back(newton_schulz_case({16, 32}, precision, scale, false));
    }
  }
}

}  // namespace gyre::kernels::parity
