#include <numeric>

#include "kernels/reference/reference.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

using kernels::as_flat, kernels::as_matrices, kernels::MapOp, kernels::ReduceOp;
namespace parity = kernels::parity;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class Kernel : public Cuda, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Cuda, Kernel,
                         testing::Values("map", "reduce", "layer_norm", "layer_norm_backward", "rope",
                                         "attention", "attention_backward", "embedding", "embedding_backward",
                                         "cross_entropy", "dropout", "uniform", "gram_schmidt", "top_choices",
                                         "adam", "cap"),
                         [](const auto& info) { return info.param; });

TEST_P(Kernel, MatchesItsReference) {
  std::vector<parity::Case> cases = parity::all_cases();
  std::ranges::move(parity::gpu_cases(), std::back_inserter(cases));
  expect_parity(cases_of(GetParam(), cases));
}

TEST_F(Cuda, KernelsGiveTheSameBitsInEachOrder) {
  for (const parity::Case& kernel_case : parity::gpu_cases()) {
    std::vector<std::vector<std::vector<float>>> runs;
    in_each_order([&] {
      runs.push_back(parity::run(kernel_case, kernels::on(Device::cuda), parity::Alignment::vector));
    });
    EXPECT_EQ(std::ranges::count(runs, runs[0]), runs.size())
        << kernel_case.kernel << ": " << kernel_case.description;
  }
}

const kernels::Backend& gpu_kernels() { return kernels::on(Device::cuda); }

Tensor on_gpu(const std::vector<float>& values) {
  return Tensor::of({std::ssize(values)}, values).to(Device::cuda);
}

std::vector<float> mapped(MapOp op, const std::vector<float>& values, DType dtype = DType::f32) {
  const Tensor x = on_gpu(values), one = on_gpu({1}), out = x.empty_like(x.shape(), dtype);
  gpu_kernels().map({op, as_flat(out), as_flat(x), as_flat(one)});
  return out.values();
}

float reduced(ReduceOp op, const std::vector<float>& values) {
  const Tensor x = on_gpu(values), out = on_gpu({0});
  gpu_kernels().reduce({op, as_flat(out), as_flat(x)});
  return out.item();
}

TEST_F(Cuda, GeluHoldsItsError) {
  std::vector<float> x;
  for (int i = -2000; i < 2000; ++i) x.push_back(static_cast<float>(i) / 200.3F);
  const auto values = mapped(MapOp::gelu, x), slopes = mapped(MapOp::gelu_backward, x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(values[i], kernels::reference::gelu(x[i]), 6e-7 * std::abs(x[i])) << x[i];
    ASSERT_NEAR(slopes[i], kernels::reference::gelu_slope(x[i]), 7e-7) << x[i];
  }
}

TEST_F(Cuda, ExtremesPassThroughMap) {
  using testing::ElementsAre, testing::IsNan;
  EXPECT_THAT(mapped(MapOp::gelu, {-1e30F, 1e30F, nan}), ElementsAre(0, 1e30F, IsNan()));
  EXPECT_THAT(mapped(MapOp::clamp, {nan, infinity}), ElementsAre(IsNan(), 1));
  // Two ties, which go to the even neighbour.
  EXPECT_THAT(mapped(MapOp::scale, {1 + 0x1p-8F, 1 + 0x3p-8F, nan, -infinity}, DType::bf16),
              ElementsAre(1, 1 + 0x1p-6F, IsNan(), -infinity));
}

TEST_F(Cuda, ReductionsKeepANanAndANormKeepsItsScale) {
  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::norm, ReduceOp::max}) {
    for (const int position : {0, 2500, 5000}) {
      std::vector<float> values(5001, 1);
      values[position] = nan;
      EXPECT_TRUE(std::isnan(reduced(op, values))) << static_cast<int>(op) << " at " << position;
    }
  }
  for (const float scale : {1e-35F, 1e35F}) {
    EXPECT_FLOAT_EQ(reduced(ReduceOp::norm, std::vector<float>(141 * 141, scale)), 141 * scale);
  }
}

TEST_F(Cuda, RowsAndMatricesMayOutnumberTheGridsLimit) {
  constexpr Index many = 65'600;
  std::vector<float> numbers(2 * many);
  std::iota(numbers.begin(), numbers.end(), 1.F);
  // Each number is spread along a row, so that the axes cannot be merged.
  for (const Shape& shape : {Shape{many, 2, 2}, Shape{1, many, 129}}) {
    const Tensor x = on_gpu(numbers).slice(0, shape[0] * shape[1]).reshape(shape.with(2, 1));
    const Tensor out = Tensor::zeros(shape, DType::f32, Device::cuda);
    gpu_kernels().map({MapOp::scale, as_matrices(out), as_matrices(x)});
    const Tensor rows = out.reshape({x.size(), shape[2]});
    for (const Index row : {Index{0}, x.size() - 1}) EXPECT_THAT(rows[row].values(), testing::Each(row + 1));
  }
}

TEST_F(Cuda, CrossEntropyTakesMaskedLogitsAndPassesOnANan) {
  const Tensor logits = on_gpu({-infinity, 3, 3, 0, nan, 0}).reshape({2, 3}), losses = on_gpu({0, 0});
  const Tensor gradient = logits.empty_like(), targets = Tensor::of_ids({2}, {1, 0}).to(Device::cuda);
  gpu_kernels().cross_entropy(
      {losses.data(), as_matrices(gradient), as_matrices(logits), targets.data<std::int32_t>()});
  EXPECT_THAT(losses.values(), testing::ElementsAre(testing::FloatEq(std::log(2.F)), testing::IsNan()));
  EXPECT_THAT(gradient[0].values(), testing::ElementsAre(0, -0.5F, 0.5F));
}

Tensor attended(const Tensor& qkv) {
  const Tensor there = qkv.to(Device::cuda), out = there[0].empty_like();
  gpu_kernels().attention(
      {as_matrices(out), {as_matrices(there[0]), as_matrices(there[1]), as_matrices(there[2]), 1}});
  return out.to(Device::cpu);
}

TEST_F(Cuda, AttentionSeesNothingOfTheFuture) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor qkv = Random(1).normal({3, 100, 8}, 1, dtype), before = attended(qkv);
    for (const Index part : {1, 2}) qkv[part].slice(71, 29).copy_from(Random(2).normal({29, 8}, 1e20F, dtype));
    const Tensor after = attended(qkv);
    EXPECT_TRUE(same_bits(before.slice(0, 71), after.slice(0, 71)));
    EXPECT_FALSE(same_bits(before, after));
  }
}

TEST_F(Cuda, AttentionRefusesAHeadThatIsTooLarge) {
  EXPECT_THAT([] { attended(Tensor::zeros({3, 2, 130})); }, fails_with("at most 128 elements, got 130"));
}

}  // namespace
}  // namespace gyre::test
