#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <set>

#include "kernels/parity/parity.hpp"
#include "kernels/reference/reference.hpp"
#include "tests/expectations.hpp"
#include "tests/kernels/twins.hpp"

namespace gyre::kernels {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class Isa : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const Backend* candidate : cpu_backends_and_twins()) {
      if (GetParam() == candidate->name) backend = candidate;
    }
    if (backend == nullptr) GTEST_SKIP() << "this CPU lacks " << GetParam();
  }

  std::vector<float> mapped(MapOp op, const std::vector<float>& values, DType dtype = DType::f32) const {
    const Tensor x = Tensor::of({std::ssize(values)}, values), out = Tensor::empty(x.shape(), dtype);
    backend->map({op, as_flat(out), as_flat(x), as_flat(ones_)});
    return out.values();
  }

  const Backend* backend = nullptr;

 private:
  Tensor ones_ = Tensor::full({1}, 1);
};

INSTANTIATE_TEST_SUITE_P(Cpu, Isa,
                         testing::Values("scalar", "avx2", "avx512", "avx512bf16", "amx", "neon", "avx512_twin",
                                         "avx512bf16_twin", "amx_twin"),
                         [](const auto& info) { return info.param; });

TEST_P(Isa, EveryKernelMatchesItsReference) {
  std::set<std::string> kernels;
  for (const parity::Finding& finding : parity::compare(parity::cpu_cases(), {backend})) {
    kernels.insert(finding.kernel);
    EXPECT_LE(finding.error, finding.tolerance)
        << finding.kernel << " in " << name_of(finding.precision) << ": " << finding.worst_case;
  }
  EXPECT_EQ(kernels.size(), 18);
}

TEST_P(Isa, ThreadsChangeNoBit) {
  if (GetParam().ends_with("twin") && GetParam() != "amx_twin")
    GTEST_SKIP() << "amx_twin has the same threading";
  for (const parity::Case& kernel_case : parity::cpu_cases()) {
    const auto run_on = [&](int threads) {
      const test::UseThreads use(threads);
      return parity::run(kernel_case, *backend);
    };
    ASSERT_TRUE(run_on(1) == run_on(7)) << kernel_case.kernel << ": " << kernel_case.description;
  }
}

TEST_P(Isa, ExpAndGeluHoldTheirStatedErrors) {
  std::vector<float> x;
  for (int i = -8000; i <= 8000; ++i) x.push_back(static_cast<float>(i) / 100.3F);
  const auto exps = mapped(MapOp::exp, x), gelus = mapped(MapOp::gelu, x),
             slopes = mapped(MapOp::gelu_backward, x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(exps[i] / std::exp(double{x[i]}), 1, 5e-7 + 1e-7 * std::abs(x[i])) << x[i];
    ASSERT_NEAR(gelus[i], reference::gelu(x[i]), 3e-7 * std::abs(x[i])) << x[i];
    ASSERT_NEAR(slopes[i], reference::gelu_slope(x[i]), 4e-7) << x[i];
  }
}

TEST_P(Isa, ExtremesPassThroughAsTheyShould) {
  using testing::ElementsAre, testing::FloatNear, testing::IsNan;
  EXPECT_THAT(mapped(MapOp::exp, {-infinity, -200, 89, infinity, nan}),
              ElementsAre(0, 0, infinity, infinity, IsNan()));
  EXPECT_THAT(mapped(MapOp::gelu, {-1e30F, 1e30F, nan}), ElementsAre(FloatNear(0, 1e-7F), 1e30F, IsNan()));
  EXPECT_THAT(mapped(MapOp::clamp, {nan, infinity}), ElementsAre(IsNan(), 1));
  // Two ties, which go to the even neighbour, and a NaN that rounding up would carry into the sign.
  EXPECT_THAT(mapped(MapOp::scale, {1 + 0x1p-8F, 1 + 0x3p-8F, std::bit_cast<float>(0x7FFFFFFF), -infinity},
                     DType::bf16),
              ElementsAre(1, 1 + 0x1p-6F, IsNan(), -infinity));
}

TEST_P(Isa, ReductionsKeepANan) {
  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::norm, ReduceOp::max}) {
    for (const Index position : {0, 20, 36}) {
      const Tensor x = Tensor::full({37}, 1), out = Tensor::zeros({1});
      x.span()[position] = nan;
      backend->reduce({op, as_flat(out), as_flat(x)});
      EXPECT_TRUE(std::isnan(out.item())) << static_cast<int>(op) << " at " << position;
    }
  }
}

TEST_P(Isa, AttentionSeesNothingOfTheFuture) {
  const Tensor qkv = Random(1).normal({3, 50, 8}), before = Tensor::empty({50, 8}), after = before.empty_like();
  const AttentionInputs in{as_matrices(qkv[0]), as_matrices(qkv[1]), as_matrices(qkv[2]), 1};
  backend->attention({as_matrices(before), in});
  for (const Index part : {1, 2}) qkv[part].slice(21, 29).copy_from(Tensor::full({29, 8}, 1e20F));
  backend->attention({as_matrices(after), in});
  EXPECT_TRUE(test::same_bits(before.slice(0, 21), after.slice(0, 21)));
  EXPECT_FALSE(test::same_bits(before[21], after[21]));
}

TEST_P(Isa, ThreadsThatShareALongHeadChangeNoBit) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor qkv = Random(1).normal({4, 270, 6}, 1, dtype), log_sum_exp = Tensor::empty({270});
    const AttentionInputs in{as_matrices(qkv[0]), as_matrices(qkv[1]), as_matrices(qkv[2]), 1};
    const auto run_on = [&](int threads) {
      const test::UseThreads use(threads);
      const Tensor results = qkv.empty_like();
      const auto result = [&](Index i) { return as_matrices(results[i]); };
      backend->attention({result(3), in, log_sum_exp.data()});
      backend->attention_backward(
          {result(0), result(1), result(2), as_matrices(qkv[3]), result(3), in, log_sum_exp.data()});
      return results.values();
    };
    for (const int threads : {2, 64}) EXPECT_TRUE(run_on(threads) == run_on(1)) << threads;
  }
}

/// Rows of whole numbers up to 127, whose groups along the depth each have a power of two of their own.
Tensor on_int8_steps(Index rows, Index depth, Random random) {
  Tensor x = Tensor::empty({rows, depth});
  for (Index i = 0; i < x.size(); ++i) {
    const Index k = i % depth, whole = k % int8_group == 1 ? -127 : random.below(255, i) - 127;
    x.span()[i] = std::ldexp(static_cast<float>(whole), static_cast<int>(i / depth % 9 + k / int8_group));
  }
  return x;
}

TEST_P(Isa, Int8IsExactOnItsStepsAndRoundsToTheNearest) {
  const Tensor a = on_int8_steps(19, 300, Random(1)), b = on_int8_steps(35, 300, Random(2));
  const Tensor expected = Tensor::empty({19, 35}), actual = expected.empty_like();
  reference::gemm({as_rows(expected), as_rows(a), as_rows(b).transposed()});
  for (Index k = 2; k < 100; ++k) a.span()[k] += k % 2 == 0 ? 0.4F : -0.4F;
  for (float& x : a.span().first(100)) x = std::clamp(x, -127.0F, 127.0F);
  for (const Backend* each : {backend, &reference_backend()}) {
    each->gemm({as_rows(actual), as_rows(a), as_rows(b).transposed(), DType::i8});
    EXPECT_TRUE(actual.values() == expected.values()) << each->name;
  }
}

TEST_P(Isa, Int8KeepsZerosAndWhatIsNotFinite) {
  const Tensor a = Tensor::zeros({4, 130}), b = Tensor::full({130, 1}, 1), c = Tensor::empty({4});
  a[1].span()[129] = nan;
  a[2].span()[7] = infinity;
  a[3].span()[7] = 1e-30F;
  backend->gemm({as_rows(c.reshape({4, 1})), as_rows(a), as_rows(b), DType::i8});
  const auto is_finite = testing::Truly([](float x) { return std::isfinite(x); });
  EXPECT_THAT(c.values(), testing::ElementsAre(0, testing::IsNan(), Not(is_finite), testing::FloatEq(1e-30F)));
}

std::set<std::string> failing_kernels(const Backend& backend) {
  std::vector<parity::Case> cases = parity::cpu_cases();
  std::erase_if(cases, [](const parity::Case& c) { return c.kernel != "adam" && c.kernel != "dropout"; });
  std::set<std::string> failing;
  for (const parity::Finding& finding : parity::compare(cases, {&backend})) {
    if (!finding.passed()) failing.insert(finding.kernel);
  }
  return failing;
}

TEST(Parity, CatchesAWrongValueAndAStrayWrite) {
  Backend faulty = reference_backend();
  EXPECT_THAT(failing_kernels(faulty), testing::IsEmpty());
  faulty.adam = [](const Adam& op) {
    reference::adam(op);
    if (op.size > 0) op.direction[op.size - 1] *= 1.001F;
  };
  faulty.dropout = [](const Dropout& op) {
    reference::dropout(op);
    reference::put(op.out, 0, 0, op.out.cols, 0);
  };
  EXPECT_THAT(failing_kernels(faulty), testing::ElementsAre("adam", "dropout"));
}

TEST(Backends, AnOverrideLastsAsLongAsItsScope) {
  const Backend* chosen = &on(Device::cpu);
  {
    const UseBackend use(reference_backend());
    EXPECT_EQ(&on(Device::cpu), &reference_backend());
  }
  EXPECT_EQ(&on(Device::cpu), chosen);
}

// Large enough to be cut along all three axes, which the reference kernels would take too long over.
TEST(Gemm, AProductInSlabsEqualsItsRowsAlone) {
  const Tensor a = Random(1).normal({5000, 1001}), b = Random(2).normal({1001, 600});
  const Tensor whole = Tensor::empty({5000, 600}), part = Tensor::empty({1250, 600});
  on(whole).gemm({as_rows(whole), as_rows(a), as_rows(b)});
  for (Index first = 0; first < whole.size(0); first += part.size(0)) {
    on(part).gemm({as_rows(part), as_rows(a.slice(first, part.size(0))), as_rows(b)});
    ASSERT_TRUE(part.values() == whole.slice(first, part.size(0)).values()) << "from row " << first;
  }
}

TEST(Gemm, ALargeSymmetricProductEqualsThePlainOne) {
  const Tensor x = Random().normal({803, 530}), plain = Tensor::empty({803, 803}),
               mirrored = plain.empty_like();
  const View rows = as_matrices(x);
  on(x).gemm({as_matrices(plain), rows, rows.transposed()});
  on(x).gemm({.c = as_matrices(mirrored), .a = rows, .b = rows.transposed(), .symmetric = true});
  EXPECT_TRUE(mirrored.values() == plain.values());
}

}  // namespace
}  // namespace gyre::kernels
