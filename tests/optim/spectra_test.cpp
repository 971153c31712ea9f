#include <omp.h>

#include "optim/diagnostics.hpp"
#include "optim/logit_bound.hpp"
#include "optim/polar.hpp"
#include "optim/svd.hpp"
#include "tests/optim/fixtures.hpp"
#include "tests/optim/formulas.hpp"

namespace gyre::optim {
namespace {

using namespace test;
using formulas::Matrix;

std::vector<Quintic> five(NsSchedule schedule) { return ns_coefficients(schedule, 5); }

/// A dense matrix with these singular values.
Tensor with_spectrum(Index rows, Index cols, const std::vector<float>& sigma) {
  const Index rank = std::ssize(sigma);
  const Matrix u = formulas::polar(Matrix(Random(4).normal({rows, rank})));
  const Matrix vt = formulas::polar(Matrix(Random(5).normal({rank, cols})));
  return (u * Matrix(diagonal(rank, rank, sigma)) * vt).tensor();
}

TEST(PolarExpress, HasThePublishedCoefficients) {
  const std::vector<Quintic> table{{8.287212, -23.595887, 17.300387}, {4.107059, -2.947850, 0.544843},
                                   {3.948691, -2.908902, 0.551819},   {3.318420, -2.488488, 0.510049},
                                   {2.300652, -1.668904, 0.418807},   {1.891301, -1.267996, 0.376804},
                                   {1.875001, -1.250002, 0.375000},   {1.875, -1.25, 0.375}};
  const std::vector<Quintic> steps = ns_coefficients(NsSchedule::polar_express, max_ns_steps);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Quintic& expected = table[std::min(i, table.size() - 1)];
    const double margin = i == 0 ? 1.01 * 1.01 : i < 7 ? 1.01 : 1;
    EXPECT_NEAR(steps[i].a * margin, expected.a, 1e-6) << i;
    EXPECT_NEAR(steps[i].b * std::pow(margin, 3), expected.b, 1e-6) << i;
    EXPECT_NEAR(steps[i].c * std::pow(margin, 5), expected.c, 1e-6) << i;
  }
}

TEST(NewtonSchulz, HasThePublishedRange) {
  struct Case {
    NsSchedule schedule;
    double largest, smallest;
    std::vector<float> image;
  };
  for (const Case& c : {Case{NsSchedule::jordan, 1.20237, 0.4706, {0.722876, 1.119204}},
                        Case{NsSchedule::polar_express, 1.12356, 0.8402, {1.045574, 0.976071}}}) {
    const std::vector<Quintic> steps = five(c.schedule);
    double smallest = 1;
    for (int i = 100; i <= 100000; ++i) smallest = std::min(smallest, apply_steps(steps, i * 1e-5));
    EXPECT_NEAR(smallest, c.smallest, 1e-4);
    EXPECT_NEAR(largest_output(steps), c.largest, 1e-5);
    EXPECT_NEAR(apply_steps(steps, 0.6), c.image[0], 1e-6);
    EXPECT_LT(relative_error(newton_schulz(diagonal(2, 2, {3, 4}), steps), diagonal(2, 2, c.image)), 1e-4);
  }
}

TEST(NewtonSchulz, NeverPassesItsLargestOutput) {
  for (const NsSchedule schedule : {NsSchedule::jordan, NsSchedule::polar_express}) {
    for (const int count : {1, 2, 3, 4, 6, 9}) {
      const std::vector<Quintic> steps = ns_coefficients(schedule, count);
      double largest = 0;
      for (int i = 0; i <= 20000; ++i) largest = std::max(largest, apply_steps(steps, std::exp(-i / 1500.0)));
      EXPECT_NEAR(largest_output(steps), largest, 1e-5) << count;
    }
  }
}

TEST(NewtonSchulz, StaysNearItsRangeInBf16) {
  for (const Tensor& x : {Random(6).normal({32, 128}), Random(6).normal({33, 33}), Tensor::full({8, 8}, 1),
                          ill_conditioned({100, 14, 42}, 0.5), ill_conditioned({300, 7, 18}, 2)}) {
    for (const NsSchedule schedule : {NsSchedule::jordan, NsSchedule::polar_express}) {
      for (const int count : {5, 10}) {
        const std::vector<Quintic> steps = ns_coefficients(schedule, count);
        for (const std::vector<double>& sigma : singular_values(newton_schulz(x, steps, DType::bf16))) {
          ASSERT_LT(sigma.front(), 1.1 * largest_output(steps)) << x.shape().text() << ", steps " << count;
        }
      }
    }
  }
}

TEST(NewtonSchulz, IgnoresScaleAndKeepsZero) {
  const Tensor g = Random(6).normal({16, 32});
  const Tensor expected = formulas::newton_schulz(Matrix(g)).tensor();
  for (const double factor : {1.0, 1e-10, 1e-30, 1e30}) {
    EXPECT_LT(relative_error(newton_schulz(times(factor, g), five(NsSchedule::jordan)), expected), 1e-4)
        << factor;
  }
  EXPECT_THAT(newton_schulz(times(0, g), five(NsSchedule::jordan)).values(), testing::Each(0));
}

TEST(NewtonSchulz, KeepsTheDirectionOfRankOne) {
  for (const Shape& shape : {Shape{1, 7}, Shape{7, 1}, Shape{8, 8}}) {
    const Tensor ones = Tensor::full(shape, 1), expected = times(0.696437 / std::sqrt(ones.size()), ones);
    EXPECT_LT(relative_error(newton_schulz(ones, five(NsSchedule::jordan)), expected), 1e-3);
    EXPECT_LT(relative_error(newton_schulz(ones, five(NsSchedule::jordan), DType::bf16), expected), 0.1);
  }
}

TEST(NewtonSchulz, RefusesWhatIsNoMatrixOrNoSchedule) {
  EXPECT_THAT([] { newton_schulz(Tensor::zeros({4}), five(NsSchedule::jordan)); }, fails_with("got f32 [4]"));
  EXPECT_THAT([] { newton_schulz(Tensor::zeros({4, 4}), {}); }, fails_with("at least one step"));
  EXPECT_THAT([] { ns_coefficients(NsSchedule::jordan, max_ns_steps + 1); }, fails_with("from 1 to 100"));
}

TEST(Svd, FindsAKnownSpectrumAtAnyScale) {
  for (const Tensor& x : {with_spectrum(4, 9, {1, 5, 1e-4F, 0}), with_spectrum(9, 4, {1, 5, 1e-4F, 0})}) {
    for (const double factor : {1.0, 1e-30, 1e30}) {
      EXPECT_THAT(
          singular_values(times(factor, x)).front(),
          testing::Pointwise(testing::DoubleNear(1e-6 * factor), {5 * factor, factor, 1e-4 * factor, 0.0}));
    }
  }
}

TEST(Svd, GivesThePolarFactorOfEachMatrix) {
  for (const Shape& shape : {Shape{2, 5, 11}, Shape{2, 11, 5}}) {
    const Tensor x = Random(7).normal(shape), polar = exact_polar(x, NullSpace::keep);
    for (const Index i : {0, 1})
      EXPECT_LT(relative_error(polar[i], formulas::polar(Matrix(x[i])).tensor()), 1e-6);
  }
}

TEST(Svd, KeepsOrCompletesTheNullSpace) {
  const Tensor x = with_spectrum(4, 9, {3, 1e-3F});
  const auto near = [](const std::vector<double>& sigma) {
    return testing::Pointwise(testing::DoubleNear(1e-6), sigma);
  };
  EXPECT_THAT(singular_values(exact_polar(x, NullSpace::keep)).front(), near({1, 1, 0, 0}));
  EXPECT_THAT(singular_values(exact_polar(x, NullSpace::complete)).front(), near({1, 1, 1, 1}));
  EXPECT_THAT(exact_polar(Tensor::zeros({3, 2}), NullSpace::keep).values(), testing::Each(0));
  EXPECT_EQ(exact_polar(Tensor::zeros({3, 0}), NullSpace::keep).shape(), Shape({3, 0}));
}

TEST(Svd, NeitherReadsNorChangesTheThreadCountOfOpenMp) {
  const Tensor x = Random(7).normal({200, 300});
  const int original = omp_get_max_threads();
  std::vector<std::vector<double>> results;
  for (const int threads : {3, 1}) {
    omp_set_num_threads(threads);
    results.push_back(singular_values(x).front());
    EXPECT_EQ(omp_get_max_threads(), threads);
  }
  omp_set_num_threads(original);
  EXPECT_EQ(results[0], results[1]);
}

TEST(Svd, RefusesWhatIsNoFiniteMatrix) {
  EXPECT_THAT([] { singular_values(Tensor::zeros({4})); }, fails_with("expected matrices"));
  EXPECT_THAT([] { exact_polar(Tensor::full({2, 2}, std::nanf("")), NullSpace::keep); },
              fails_with("not finite"));
}

Parameter holding(const Tensor& value, Role role = Role::hidden, Index heads = 1) {
  return {"w", role, value, {}, MatrixView::plain(value.shape()), heads};
}

TEST(Diagnostics, MeasureAKnownSpectrum) {
  const Spectrum spectrum = spectra(holding(with_spectrum(10, 3, {2, 1, 1}))).front();
  EXPECT_NEAR(spectrum.largest, 2, 1e-6);
  EXPECT_NEAR(spectrum.smallest, 1, 1e-6);
  EXPECT_NEAR(spectrum.stable_rank, 1.5, 1e-6);
  EXPECT_NEAR(spectrum.effective_rank, std::sqrt(8), 1e-6);

  const Spectrum zero = spectra(holding(Tensor::zeros({3, 4}))).front();
  EXPECT_THAT((std::array{zero.largest, zero.stable_rank, zero.effective_rank, zero.orthonormality_error}),
              testing::Each(0));
}

TEST(Diagnostics, MeasureOrthonormalityByTheAnglesOfNonzeroRows) {
  const Tensor wide = Tensor::of({3, 4}, {2, 0, 0, 0, 0, 0, 0, 0, -3, 4, 0, 0});
  EXPECT_DOUBLE_EQ(spectra(holding(wide)).front().orthonormality_error, 0.6);
  EXPECT_DOUBLE_EQ(spectra(holding(transposed(Matrix(wide)).tensor())).front().orthonormality_error, 0.6);
}

TEST(Diagnostics, CoverHiddenMatricesHeadByHead) {
  const Tensor two_heads = Tensor::of({4, 2}, {3, 0, 0, 3, 1, 1, 1, 1});
  const std::vector<Spectrum> all =
      hidden_spectra({holding(Tensor::full({2, 2}, 9), Role::embedding), holding(two_heads, Role::hidden, 2)});
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(std::tuple(all[1].parameter, all[1].matrix, all[1].rows, all[1].cols), std::tuple("w", 1, 2, 2));
  const SpectralSummary s = summarize(all);
  EXPECT_THAT(
      (std::array{s.spectral_max, s.spectral_min, s.stable_rank, s.effective_rank, s.orthonormality_error}),
      testing::Pointwise(testing::DoubleNear(1e-6), {3.0, 0.0, 1.5, 1.5, 1.0}));
  EXPECT_THAT([] { spectra(holding(Tensor::full({2, 2}, std::nanf("")))); },
              fails_with<Diverged>("w is not finite"));
}

/// The layer's output for one input, as a column.
Matrix output_of(const NormedProjection& layer, const Tensor& input) {
  Matrix x(input.reshape({input.size(), 1}));
  x.values -= x.values.sum() / x.rows;
  x.values /= std::sqrt((x.values * x.values).sum() / x.rows + 1e-5);
  for (Index i = 0; i < x.rows; ++i) x(i, 0) = layer.gain.span()[i] * x(i, 0) + layer.shift.span()[i];
  return Matrix(layer.weight) * x + Matrix(layer.bias.reshape({layer.bias.size(), 1}));
}

double logit(const Matrix& query, const Matrix& key, Index head, Index heads) {
  const Index size = query.rows / (3 * heads);
  double sum = 0;
  for (Index i = 0; i < size; ++i) sum += query(head * size + i, 0) * key((heads + head) * size + i, 0);
  return sum / std::sqrt(size);
}

TEST(LogitBound, HoldsForAnyInput) {
  const Random random(8);
  const NormedProjection layer{random.fork(0).normal({4}), random.fork(1).normal({4}, 0.3F),
                               random.fork(2).normal({12, 4}), random.fork(3).normal({12}, 0.3F)};
  const std::vector<double> bounds = attention_logit_bounds(layer, 2);
  const double output_bound = output_logit_bound(layer);
  for (Index i = 0; i < 1000; ++i) {
    const Tensor inputs = random.fork("inputs").fork(i).normal({2, 4}, 100);
    const Matrix query = output_of(layer, inputs[0]), key = output_of(layer, inputs[1]);
    for (const Index head : {0, 1}) ASSERT_LE(std::abs(logit(query, key, head, 2)), bounds[head]);
    ASSERT_LE(std::abs(query.values).max(), output_bound);
  }
}

TEST(LogitBound, IsReachedWhenEverythingLinesUp) {
  const Tensor input = Tensor::of({4}, {10, -10, 10, -10});
  const NormedProjection layer{Tensor::full({4}, -1.5F), times(-0.02, input), Tensor::empty({12, 4}),
                               Tensor::empty({12})};
  for (Index row = 0; row < 12; ++row) {
    const Index block = row / 2;
    layer.weight[row].copy_from(times(-0.01 * (1 + block), input));
    layer.bias.span()[row] = 0.3 / (1 + block);
  }
  const Matrix output = output_of(layer, input);
  const std::vector<double> bounds = attention_logit_bounds(layer, 2);
  for (const Index head : {0, 1}) EXPECT_NEAR(logit(output, output, head, 2) / bounds[head], 1, 1e-5);
  EXPECT_NEAR(output.values.max() / output_logit_bound(layer), 1, 1e-5);
}

TEST(LogitBound, RefusesALayerThatDoesNotFit) {
  NormedProjection layer{Tensor::zeros({4}), Tensor::zeros({4}), Tensor::zeros({12, 4}), Tensor::zeros({12})};
  EXPECT_THAT([&] { attention_logit_bounds(layer, 3); },
              fails_with("does not split into q, k and v of 3 heads"));
  layer.gain.span()[1] = std::nanf("");
  EXPECT_THAT([&] { output_logit_bound(layer); }, fails_with<Diverged>("not finite"));
  layer.bias = Tensor::zeros({4});
  EXPECT_THAT([&] { output_logit_bound(layer); }, fails_with("do not fit weight [12, 4]"));
}

}  // namespace
}  // namespace gyre::optim
