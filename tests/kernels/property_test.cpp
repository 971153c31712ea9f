// Every kernel on drawn shapes, strides, alignments and scales: each instruction set agrees with the reference,
// writes only its outputs, and gives the same bits on any number of threads.

#include <cstring>

#include "kernels/parity/parity.hpp"
#include "tests/draws.hpp"
#include "tests/expectations.hpp"
#include "tests/kernels/twins.hpp"

namespace gyre::kernels {
namespace {

using parity::Layout;
using parity::OperandSpec;

/// What a case asks of a backend.
struct Terms {
  std::string operands;
  /// On each output's error, in that output's unit.
  double tolerance = parity::storage_tolerance(DType::f32);
};

/// One run of a case on one backend.
class Trial : public test::Draws {
 public:
  Trial(const Draws& draws, const Backend& backend, parity::Operands& operands, Terms& terms)
      : Draws(draws), backend(backend), operands(operands), terms_(terms = {}) {}

  DType dtype() { return one_of({DType::f32, DType::bf16}); }
  Layout by_rows() { return one_of({Layout::dense, Layout::padded_rows}); }
  Layout any_layout() { return one_in(2) ? Layout::padded_columns : by_rows(); }
  /// A size that keeps a product of sizes within a budget.
  Index size_within(Index most, Index budget) { return size(std::clamp<Index>(budget, 1, most)); }

  View input(const OperandSpec& spec) { return placed(spec, &parity::Operands::input); }
  /// The unit is about the size of the results, and by default that of the first values.
  View output(const OperandSpec& spec, float unit = 0) {
    allow(parity::storage_tolerance(spec.dtype));
    return units_.emplace_back(placed(spec, &parity::Operands::output), unit > 0 ? unit : spec.deviation).first;
  }
  float* input_row(Index size, float deviation = 1, float mean = 0) {
    return input({.rows = 1, .cols = size, .deviation = deviation, .mean = mean}).at<float>(0, 0);
  }
  float* output_row(Index size, float deviation = 1, float mean = 0) {
    return output({.rows = 1, .cols = size, .deviation = deviation, .mean = mean}).at<float>(0, 0);
  }
  void allow(double tolerance) { terms_.tolerance = std::max(terms_.tolerance, tolerance); }

  /// Without this, any error in a tiny output would pass.
  void put_outputs_in_units() const {
    for (const auto& [view, unit] : units_) {
      if (unit != 1) reference_backend().map({.op = MapOp::scale, .out = view, .a = view, .alpha = 1 / unit});
    }
  }

  const Backend& backend;
  parity::Operands& operands;

 private:
  /// Half of the padded operands are the last part of longer lines, which moves their start and their stride.
  View placed(OperandSpec spec, View (parity::Operands::*add)(const OperandSpec&)) {
    const Index rows = spec.rows, cols = spec.cols;
    if (spec.layout != Layout::dense && one_in(2))
      (spec.layout == Layout::padded_rows ? spec.cols : spec.rows) += below(16);
    const View view = (operands.*add)(spec).row_range(spec.rows - rows, rows).col_range(spec.cols - cols, cols);
    terms_.operands += fmt::format("\n  {} {}x{}x{}, strides {} and {}, scale {:g}", name_of(view.dtype),
                                   view.count, rows, cols, view.row_stride, view.col_stride, spec.deviation);
    return view;
  }

  Terms& terms_;
  std::vector<std::pair<View, float>> units_;
};

struct Sizes {
  Index count, rows, cols, depth = 0;
};

Sizes matrices(Trial& t, Index elements, Index most_rows = 400, Index most_cols = 1200) {
  const Index count = t.size(4), rows = t.size(most_rows);
  return {count, rows, t.size_within(most_cols, elements / (count * rows))};
}

void multiply(Trial& t, const Sizes& size, Layout left_layout, bool is_large = false) {
  // Pairs of bf16 would have to be twice as many to need slabs, and `in_strips` would move a diagonal.
  const DType precision = is_large ? DType::f32 : t.one_of({DType::f32, DType::bf16, DType::i8});
  const float left = t.power_of_two(-40, 40), right = t.power_of_two(-40, 40);
  const auto count = [&] { return t.one_in(3) ? 1 : size.count; };
  const OperandSpec c{size.rows, size.cols, t.dtype(), t.one_in(4) ? Layout::padded_columns : t.by_rows(),
                      size.count};
  const auto beside_c = [&] { return OperandSpec{c.rows, c.cols, t.dtype(), c.layout, c.count}; };
  Gemm op{.c = t.output(c),
          .a = t.input({size.rows, size.depth, t.dtype(), left_layout, count(), left}),
          .b = t.input({size.depth, size.cols, t.dtype(), t.any_layout(), count(), right}),
          .precision = precision,
          .alpha = -1 / (left * right * std::sqrt(static_cast<float>(size.depth))),
          .beta = 0.5,
          .diagonal = !is_large && t.one_in(3) ? 2.F : 0,
          .gelu = t.one_in(3),
          .gelu_form = t.one_of({GeluForm::exact, GeluForm::tanh})};
  if (t.one_in(2)) op.addend = t.one_in(2) ? op.c : t.input(beside_c());
  if (c.layout != Layout::padded_columns && t.one_in(2)) op.bias = t.input({1, size.cols});
  if (op.gelu && t.one_in(2)) op.slope = t.output(c);
  if (t.one_in(3)) op.gate = t.input(beside_c());
  const Block packed(t.backend.packed_bytes(op.b, precision));
  if (op.b.count == 1 && t.one_in(3)) {
    t.backend.pack_right({packed.data(), op.b, precision});
    op.packed_b = packed.data();
  }
  // An element halfway between two steps of int8 may tip either way.
  t.allow(precision == DType::i8 ? 0.04 : 5e-7 * std::sqrt(size.depth + 16));
  t.backend.gemm(op);
}

void small_product(Trial& t) { multiply(t, {t.size(3), t.size(70), t.size(70), t.size(70)}, t.any_layout()); }

/// Deep enough for several passes.
void deep_product(Trial& t) { multiply(t, {1, t.size(40), t.size(70), t.between(500, 2500)}, t.any_layout()); }

/// With so many blocks of columns that they share one packed left operand.
void wide_product(Trial& t) {
  multiply(t, {1, t.size(14), t.between(400, 600), t.between(600, 1100)}, t.any_layout());
}

/// With several blocks of rows.
void tall_product(Trial& t) {
  multiply(t, {1, t.between(200, 900), t.between(20, 130), t.between(20, 70)}, t.any_layout());
}

/// As for a weight's gradient, whose depth is cut into slices.
void sliced_product(Trial& t) {
  multiply(t, {1, t.size(20), t.size(40), t.between(4096, 18'000)}, Layout::padded_columns);
}

/// With a left operand that is too large to pack whole, and goes in slabs.
void product_in_slabs(Trial& t) {
  const Index depth = t.between(2000, 4000);
  multiply(t, {1, 4'500'000 / depth, t.between(100, 130), depth}, t.any_layout(), /*is_large=*/true);
}

void symmetric_product(Trial& t) {
  const Index size = t.size(250), depth = t.size_within(1500, 3'000'000 / (size * size)), count = t.size(2);
  const float scale = t.power_of_two(-40, 40);
  const View x = t.input({size, depth, t.dtype(), t.any_layout(), count, scale});
  t.allow(3e-7 * std::sqrt(depth + 16));
  t.backend.gemm({.c = t.output({size, size, t.dtype(), t.any_layout(), count}),
                  .a = x,
                  .b = x.transposed(),
                  .precision = t.dtype(),
                  .alpha = 1 / (scale * scale * depth),
                  .diagonal = 0.5,
                  .symmetric = true});
}

void newton_schulz(Trial& t) {
  const Index count = t.size(3), side = t.size(60),
              length = t.size_within(2000, 130'000 / (side * side * count));
  const bool is_tall = t.one_in(2), normalize = !t.one_in(4);
  const std::vector steps(t.size(5), t.one_of<Quintic>({{3.4445, -4.775, 2.0315}, {1.5, -0.5, 0}}));
  const DType precision = t.dtype();
  const float unit = 1 / std::sqrt(static_cast<float>(std::max(side, length)));
  const OperandSpec x{is_tall ? length : side,
                      is_tall ? side : length,
                      DType::f32,
                      Layout::dense,
                      count,
                      normalize ? t.power_of_two(-120, 120) : 0.2F * unit};
  const View out = t.output(x, unit);
  // A step magnifies an error by up to its slope.
  t.allow((precision == DType::bf16 ? 0.01 : 1e-6) * std::pow(steps[0].a, steps.size()));
  t.backend.newton_schulz({out, t.one_in(2) ? out : t.input(x), steps, precision, normalize});
}

void cap(Trial& t) {
  std::vector<Cap> caps;
  for (Index i = t.size(4); i > 0; --i) {
    const Index rows = t.size(70), cols = t.size(70);
    const auto limit = static_cast<float>(t.magnitude(1e-6, 1e6));
    const float unit = limit / (std::sqrt(rows) + std::sqrt(cols));
    const float reach = t.one_in(4) ? t.power_of_two(0, 70) : t.magnitude(0.8, 2);
    caps.push_back({t.output({rows, cols, DType::f32, Layout::dense, t.size(2), reach * unit}, unit), limit});
  }
  t.allow(2e-5);
  t.backend.cap(caps);
}

/// Unless it is to be whole, it may have size 1 along any axis.
OperandSpec broadcasting(Trial& t, const Sizes& size, bool is_whole, float deviation, float mean = 0) {
  const auto axis = [&](Index length) { return !is_whole && t.one_in(2) ? 1 : length; };
  return {axis(size.rows), axis(size.cols), t.dtype(), t.any_layout(), axis(size.count), deviation, mean};
}

void map(Trial& t) {
  using enum MapOp;
  const Sizes size = matrices(t, t.one_in(5) ? 150'000 : 3000);
  const auto op = static_cast<MapOp>(t.below(static_cast<Index>(relu_backward) + 1));
  const auto is = [op](auto... ops) { return ((op == ops) || ...); };
  const float a = is(exp, clamp, tanh_backward) || t.one_in(2) ? 2 : t.power_of_two(-60, 60);
  const float b = is(combine, multiply, divide, quotient, agree) ? t.power_of_two(-30, 30) : 1;
  const float alpha = is(scale, combine)     ? 1 / a
                      : is(multiply)         ? 1 / (a * b)
                      : is(divide, quotient) ? b / a
                                             : -1;
  const View out = t.output(broadcasting(t, size, true, is(gelu) ? a : 1));
  const bool in_place = a == 2 && !is(log, sqrt) && t.one_in(3);
  const View left = in_place ? out : t.input(broadcasting(t, size, t.one_in(2), a, is(log, sqrt) ? 8 * a : 0));
  const View right = t.input(broadcasting(t, size, t.one_in(2), b, is(divide, quotient) ? 8 * b : 0));
  t.backend.map({op, out, left, right, alpha, 0.75F / b, t.one_in(3)});
}

void reduce(Trial& t) {
  const Sizes size = matrices(t, t.one_in(3) ? 150'000 : 3000);
  const ReduceOp op = t.one_of({ReduceOp::sum, ReduceOp::dot, ReduceOp::norm, ReduceOp::max});
  const float scale = t.power_of_two(-100, 100);
  const View out = t.output(broadcasting(t, size, false, scale));
  const View a = t.input(broadcasting(t, size, true, scale, op == ReduceOp::max ? -10 * scale : scale));
  const View b = op == ReduceOp::dot ? t.input(broadcasting(t, size, t.one_in(2), 1, 2)) : View();
  t.backend.reduce({op, out, a, b, 0.5, t.one_in(3)});
}

void layer_norm(Trial& t) {
  const Sizes size = matrices(t, 80'000);
  const float scale = t.power_of_two(-40, 40);
  const auto rows = [&](DType dtype, float deviation = 1, float mean = 0) {
    return OperandSpec{size.rows, size.cols, dtype, t.by_rows(), size.count, deviation, mean};
  };
  const LayerNorm forward{.y = t.output(rows(t.dtype())),
                          .x = t.input(rows(t.dtype(), scale, 3 * scale)),
                          .gain = t.input_row(size.cols),
                          .shift = t.one_in(2) ? t.input_row(size.cols) : nullptr,
                          .moments = t.output_row(2 * size.count * size.rows),
                          .epsilon = 0.1F * scale * scale,
                          .centred = t.one_in(2)};
  t.allow(1e-5);
  t.backend.layer_norm(forward);
  t.backend.layer_norm_backward({t.output(rows(forward.x.dtype, 1 / scale)),
                                 t.output_row(2 * size.cols, std::sqrt(size.count * size.rows)),
                                 t.input(rows(t.dtype())), forward.x, forward.gain, forward.moments,
                                 t.one_in(2), forward.centred});
}

/// Its pairs have about the length of a cosine and a sine.
View rope_table(Trial& t, Index positions, Index head_size) {
  return t.input({positions, head_size, DType::f32, t.by_rows(), 1, 0.2F, 0.6F});
}

void rope(Trial& t) {
  const Index count = t.size(3), positions = t.size(200), head_size = 2 * t.size(40), heads = t.size(4);
  const float scale = t.power_of_two(-100, 100);
  const auto rows = [&] {
    return OperandSpec{positions, heads * head_size, t.dtype(), t.by_rows(), count, scale};
  };
  t.backend.rope({t.output(rows()), t.input(rows()), rope_table(t, positions, head_size), t.one_in(2)});
}

void attention(Trial& t) {
  const Index sequences = t.size(2), heads = t.size(3), head_size = t.size(80);
  const Index keys = t.size_within(200, std::sqrt(1.5e6 / (sequences * heads * (head_size + 16))));
  const Index queries = t.one_in(3) ? t.size(keys) : keys;
  const DType dtype = t.dtype();
  const float q = t.power_of_two(-20, 20), v = t.power_of_two(-20, 20);
  const auto rows = [&](Index positions, float deviation) {
    return OperandSpec{positions, heads * head_size, dtype, t.by_rows(), sequences, deviation};
  };
  const auto per_query = [&] { return t.output_row(sequences * heads * queries); };
  const Attention forward{t.output(rows(queries, v)),
                          {t.input(rows(queries, q)), t.input(rows(keys, 1 / q)), t.input(rows(keys, v)), heads,
                           head_size % 2 == 0 && t.one_in(2) ? rope_table(t, keys, head_size) : View()},
                          per_query(),
                          t.one_in(2) ? per_query() : nullptr,
                          t.one_in(2) ? per_query() : nullptr};
  t.allow(dtype == DType::bf16 ? 0.03 : 5e-6);
  t.backend.attention(forward);
  if (queries < keys) return;
  t.backend.attention_backward({t.output(rows(keys, v / q)), t.output(rows(keys, v * q)),
                                t.output(rows(keys, 1)), t.input(rows(keys, 1)), forward.out, forward.in,
                                forward.log_sum_exp});
}

void embedding(Trial& t) {
  const Sizes size = matrices(t, 200'000);
  const float scale = t.power_of_two(-100, 100);
  const OperandSpec table{t.size(40), size.cols, DType::f32, t.by_rows(), 1, scale},
      rows{size.rows, size.cols, t.dtype(), t.by_rows(), 1, scale};
  const std::int32_t* ids = t.operands.ids(rows.rows, table.rows);
  t.backend.embedding({t.output(rows), t.input(table), ids});
  t.backend.embedding_backward({t.output(table), t.input(rows), ids});
}

void cross_entropy(Trial& t) {
  const Index rows = t.size(100), classes = t.size_within(5000, 40'000 / rows);
  const View logits = t.input(
      {rows, classes, t.dtype(), t.by_rows(), 1, t.power_of_two(-10, 20), t.one_of({-1e4F, 0.F, 0.F, 200.F})});
  t.allow(1e-5);
  t.backend.cross_entropy({t.output_row(rows),
                           t.one_in(4) ? View() : t.output({rows, classes, t.dtype(), t.by_rows()}), logits,
                           t.operands.ids(rows, classes), t.one_in(2) ? t.input_row(rows) : nullptr, 1.5});
}

void dropout(Trial& t) {
  const OperandSpec row{1, t.size(30'000), t.dtype(), t.by_rows(), 1, t.power_of_two(-100, 100)};
  t.backend.dropout({t.output(row), t.input(row), static_cast<float>(t.magnitude(0.01, 0.99)), t.stream(),
                     t.size(1LL << 40)});
}

void uniform(Trial& t) {
  const Index size = t.size(100'000);
  t.backend.uniform({t.output_row(size), size, t.stream()});
}

void gram_schmidt(Trial& t) {
  // Rows this long are far from dependent, so that rounding stays small.
  const Index rows = t.size(20), cols = 2 * rows + t.size(300);
  const float unit = 1 / std::sqrt(static_cast<float>(cols));
  t.backend.gram_schmidt({t.output({rows, cols, DType::f32, t.by_rows(), t.size(4), unit}), 1e-3F});
}

void top_choices(Trial& t) {
  const Index count = t.size(3), cols = t.size(100);
  // Around 1e7 an f32 is a whole number, so scores tie.
  const float* scores = t.input_row(count * cols, 3, t.one_of({0.F, 1e7F}));
  t.backend.top_choices({t.output({t.size(cols), cols, DType::f32, t.by_rows(), count}), scores});
}

void adam(Trial& t) {
  const Index size = t.size(70'000);
  const float scale = t.power_of_two(-50, 50);
  t.backend.adam({t.output_row(size), t.output_row(size, scale),
                  t.output_row(size, scale * scale, 8 * scale * scale), t.input_row(size, scale), size,
                  1 - t.magnitude(0.01, 1), 1 - t.magnitude(1e-4, 1), 0.01F * scale, t.size(100'000)});
}

/// For products that would take the reference too long: the fastest backend, on strips of rows that are low
/// enough for it to take in one piece.
Backend in_strips() {
  Backend backend = reference_backend();
  backend.gemm = [](const Gemm& whole) {
    constexpr Index height = 128;
    for (Index first = 0; first < whole.c.rows; first += height) {
      Gemm strip = whole;
      for (View* view : {&strip.c, &strip.a, &strip.addend, &strip.slope, &strip.gate})
        *view = view->row_range(first, std::min(height, whole.c.rows - first));
      strip.packed_b = nullptr;
      cpu_backends().back()->gemm(strip);
    }
  };
  return backend;
}

struct Family {
  const char* name;
  void (*call)(Trial&);
  Index cases;
  /// Too large for the reference and for the twin.
  bool is_large = false;
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }

class Drawn : public testing::TestWithParam<Family> {
 protected:
  /// Each run of it writes `terms` anew.
  parity::Case case_of(Index number) {
    return {.tolerance = 1, .call = [this, number](const Backend& backend, parity::Operands& operands) {
              Trial trial(test::Draws(number), backend, operands, terms);
              GetParam().call(trial);
              trial.put_outputs_in_units();
            }};
  }

  /// Few CPUs have AMX, whose tiles differ from the others' in every size, so its twin stands in.
  static std::vector<const Backend*> backends() {
    std::vector<const Backend*> present = cpu_backends_and_twins();
    std::erase_if(present, [](const Backend* backend) {
      const std::string_view name = backend->name;
      return name.ends_with("twin") && (name != "amx_twin" || GetParam().is_large);
    });
    return present;
  }

  Terms terms;
};

INSTANTIATE_TEST_SUITE_P(Cpu, Drawn,
                         testing::ValuesIn(std::vector<Family>{{"SmallProduct", small_product, 150},
                                                               {"DeepProduct", deep_product, 12},
                                                               {"WideProduct", wide_product, 4},
                                                               {"TallProduct", tall_product, 8},
                                                               {"SlicedProduct", sliced_product, 6},
                                                               {"ProductInSlabs", product_in_slabs, 1, true},
                                                               {"SymmetricProduct", symmetric_product, 20},
                                                               {"NewtonSchulz", newton_schulz, 40},
                                                               {"Cap", cap, 30},
                                                               {"Map", map, 80},
                                                               {"Reduce", reduce, 60},
                                                               {"LayerNorm", layer_norm, 16},
                                                               {"Rope", rope, 15},
                                                               {"Attention", attention, 30},
                                                               {"Embedding", embedding, 12},
                                                               {"CrossEntropy", cross_entropy, 20},
                                                               {"Dropout", dropout, 10},
                                                               {"Uniform", uniform, 5},
                                                               {"GramSchmidt", gram_schmidt, 20},
                                                               {"TopChoices", top_choices, 20},
                                                               {"Adam", adam, 6}}),
                         testing::PrintToStringParamName());

TEST_P(Drawn, MatchesTheReference) {
  // Many threads cut the columns finer, which brings slabs on every instruction set.
  const test::UseThreads use(GetParam().is_large ? 64 : 1);
  const Backend oracle = GetParam().is_large ? in_strips() : reference_backend();
  for (Index number = 0; number < GetParam().cases; ++number) {
    for (const parity::Finding& finding : parity::compare({case_of(number)}, backends(), oracle)) {
      EXPECT_LE(finding.error, terms.tolerance)
          << test::Draws(number).origin() << ", on " << finding.backend << finding.worst_case << terms.operands;
    }
  }
}

TEST_P(Drawn, HasTheSameBitsOnAnyThreadsAndAlignment) {
  const auto same_bits = [](const std::vector<float>& a, const std::vector<float>& b) {
    return std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
  };
  std::vector<std::vector<std::vector<float>>> expected;
  for (const int threads : {1, 2, 3, 7, 64}) {
    const test::UseThreads use(threads);
    const auto alignment = threads == 2 ? parity::Alignment::vector : parity::Alignment::odd;
    for (Index number = 0; number < ceil_div(GetParam().cases, 2); ++number) {
      const Backend& backend = *backends()[test::Draws(-1 - number).below(std::ssize(backends()))];
      const auto outputs = parity::run(case_of(number), backend, alignment);
      if (threads == 1) expected.push_back(outputs);
      EXPECT_TRUE(std::ranges::equal(outputs, expected[number], same_bits))
          << test::Draws(number).origin() << ", on " << threads << " threads of " << backend.name
          << terms.operands;
    }
  }
}

}  // namespace
}  // namespace gyre::kernels
