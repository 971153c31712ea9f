#include <fmt/core.h>

#include <cmath>

#include "kernels/parity/parity.hpp"

namespace gyre::kernels::parity {
namespace {

void add_row_cases(std::vector<Case>& cases, Index rows, Index width, DType dtype, DType other) {
  const auto add = [&](const char* kernel, const auto& call) {
    cases.push_back({kernel, dtype, fmt::format("{}x{}, beside {}", rows, width, name_of(other)),
                     std::max(storage_tolerance(dtype), 1e-5), call});
  };
  for (const bool centred : {true, false}) {
    const Index count = centred || rows > 100 ? 1 : 3;
    const auto matrices = [=](DType element, float mean = 0) {
      return OperandSpec{.rows = rows, .cols = width, .dtype = element, .count = count, .mean = mean};
    };
    const auto normalize = [=](const Backend& backend, Operands& operands) {
      const LayerNorm op{operands.output(matrices(dtype)),
                         operands.input(matrices(other, 3)),
                         operands.input_row(width),
                         centred ? operands.input_row(width) : nullptr,
                         operands.output_row(2 * count * rows),
                         1e-2F,
                         centred};
      backend.layer_norm(op);
      return op;
    };
    add("layer_norm", normalize);
    add("layer_norm_backward", [=](const Backend& backend, Operands& operands) {
      Operands host;
      const LayerNorm forward = normalize(reference_backend(), host);
      backend.layer_norm_backward(
          {operands.output(matrices(other)), operands.output_row(2 * width), operands.input(matrices(dtype)),
           operands.input_from(forward.x), operands.input_row_from(forward.gain, width),
           operands.input_row_from(forward.moments, 2 * count * rows), rows % 2 == 1, centred});
    });
  }
  add("embedding", [=](const Backend& backend, Operands& operands) {
    backend.embedding(
        {operands.output({rows, width, dtype}), operands.input({11, width}), operands.ids(rows, 11)});
  });
  add("embedding_backward", [=](const Backend& backend, Operands& operands) {
    backend.embedding_backward(
        {operands.output({11, width}), operands.input({rows, width, dtype}), operands.ids(rows, 11)});
  });
  add("cross_entropy", [=](const Backend& backend, Operands& operands) {
    backend.cross_entropy(
        {operands.output_row(rows), width == 16 ? View{} : operands.output({rows, width, dtype}),
         operands.input({.rows = rows, .cols = width, .dtype = other, .deviation = rows % 2 == 1 ? 60.F : 2}),
         operands.ids(rows, width), width % 2 == 1 ? operands.input_row(rows) : nullptr, 1.5F});
  });
}

struct AttentionSizes {
  Index sequences, heads, head_size, keys, queries = keys;
  /// Of q and k. Above 1 the softmax is nearly one-hot.
  float deviation = 1;
};

/// True rotations, by seeded angles.
View rotations(Operands& operands, Index positions, Index head_size) {
  Operands host;
  const View table = host.input({.rows = positions, .cols = head_size, .deviation = 3});
  for (Index i = 0; i < positions; ++i) {
    for (float* pair = table.at<float>(0, i); pair < table.at<float>(0, i, head_size); pair += 2) {
      pair[1] = std::sin(pair[0]);
      pair[0] = std::cos(pair[0]);
    }
  }
  return operands.input_from(table);
}

void add_attention_cases(std::vector<Case>& cases, const AttentionSizes& size, DType dtype, bool turned) {
  const auto add = [&](const char* kernel, double tolerance, const auto& call) {
    cases.push_back({kernel, dtype,
                     fmt::format("{}x{} heads of {}, {} queries, {} keys{}", size.sequences, size.heads,
                                 size.head_size, size.queries, size.keys, turned ? ", RoPE" : ""),
                     tolerance, call});
  };
  const auto rows = [=](Index positions, float deviation = 1) {
    return OperandSpec{positions, size.heads * size.head_size, dtype, Layout::padded_rows, size.sequences,
                       deviation};
  };
  const auto attend = [=](const Backend& backend, Operands& operands) {
    const View table = turned ? rotations(operands, size.keys, size.head_size) : View{};
    const Index queries = size.sequences * size.heads * size.queries;
    const Attention op{
        operands.output(rows(size.queries)),
        {operands.input(rows(size.queries, size.deviation)), operands.input(rows(size.keys, size.deviation)),
         operands.input(rows(size.keys)), size.heads, table},
        operands.output_row(queries),
        operands.output_row(queries),
        operands.output_row(queries)};
    backend.attention(op);
    return op;
  };
  // A logit's error grows with the logit, and becomes its weight's relative error.
  const double tolerance = (dtype == DType::bf16 ? 0.02 : 3e-6) * size.deviation * size.deviation;
  add("attention", tolerance, attend);
  if (size.queries != size.keys) return;
  add("attention_backward", tolerance, [=](const Backend& backend, Operands& operands) {
    Operands host;
    const Attention forward = attend(reference_backend(), host);
    AttentionInputs in = forward.in;
    for (View* view : {&in.q, &in.k, &in.v, &in.rope_table})
      *view = *view ? operands.input_from(*view) : View{};
    const OperandSpec all = rows(size.keys);
    backend.attention_backward(
        {operands.output(all), operands.output(all), operands.output(all), operands.input(all),
         operands.input_from(forward.out), in,
         operands.input_row_from(forward.log_sum_exp, size.sequences * size.heads * size.keys)});
  });
  if (!turned) return;
  add("rope", storage_tolerance(dtype), [=](const Backend& backend, Operands& operands) {
    const View table = rotations(operands, size.keys, size.head_size);
    backend.rope(
        {operands.output(rows(size.keys)), operands.input(rows(size.keys)), table, size.heads % 2 == 0});
  });
}

}  // namespace

void add_layer_cases(std::vector<Case>& cases) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const auto& [rows, width] :
         {std::pair{0, 4}, {1, 1}, {3, 7}, {8, 16}, {17, 33}, {2, 1030}, {301, 260}}) {
      add_row_cases(cases, rows, width, dtype, DType::f32);
      if (dtype == DType::bf16) add_row_cases(cases, rows, width, dtype, dtype);
    }
    for (const AttentionSizes& size : {AttentionSizes{0, 1, 2, 3},
                                       {1, 1, 2, 1},
                                       {2, 3, 6, 7},
                                       {1, 2, 16, 16},
                                       {1, 1, 14, 17},
                                       {2, 1, 32, 32},
                                       {1, 2, 34, 33},
                                       {1, 1, 64, 48},
                                       {1, 1, 70, 75},
                                       {3, 2, 8, 131},
                                       {2, 2, 32, 40, 1},
                                       {1, 2, 10, 70, 37}}) {
      add_attention_cases(cases, size, dtype, true);
      add_attention_cases(cases, size, dtype, false);
    }
    add_attention_cases(cases, {1, 3, 5, 21}, dtype, false);
  }
  add_attention_cases(cases, {1, 2, 16, 50, 50, 8}, DType::f32, true);
}

void add_gpu_layer_cases(std::vector<Case>& cases) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const auto& [rows, width] : {std::pair{70, 128}, {3, 8204}})
      add_row_cases(cases, rows, width, dtype, DType::f32);
    for (const AttentionSizes& size : {AttentionSizes{2, 2, 32, 128},
                                       {1, 2, 64, 150},
                                       {1, 1, 128, 140},
                                       {1, 1, 24, 270},
                                       {1, 2, 64, 270, 3},
                                       {1, 1, 88, 200, 130}}) {
      add_attention_cases(cases, size, dtype, true);
    }
    add_attention_cases(cases, {1, 1, 127, 70}, dtype, false);
  }
  add_row_cases(cases, 2100, 4, DType::f32, DType::f32);
  add_attention_cases(cases, {1, 1, 16, 140, 140, 8}, DType::f32, false);
}

}  // namespace gyre::kernels::parity
