#include <atomic>
#include <set>
#include <thread>

#include "core/parameter.hpp"
#include "core/random.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Shape, CountsAndIndexesAxesFromEitherEnd) {
  const Shape shape = {2, 3, 5};
  EXPECT_EQ(shape.elements(), 30);
  EXPECT_EQ(shape[0], 2);
  EXPECT_EQ(shape[-1], 5);
  EXPECT_EQ(shape.product(1, 3), 15);
  EXPECT_EQ(shape.with(-2, 7).text(), "[2, 7, 5]");
  EXPECT_EQ(shape.appended(0).elements(), 0);
  EXPECT_EQ(Shape().elements(), 1);
  EXPECT_NE(Shape(), Shape({1}));
  EXPECT_THAT([&] { return shape[3]; }, fails_with("[2, 3, 5] has no axis 3"));
  EXPECT_THAT([&] { return shape[-4]; }, fails_with("no axis -4"));
}

TEST(Shape, CountsPast32BitsAndRefusesOverflow) {
  constexpr Index huge = Index{1} << 32;
  EXPECT_EQ(Shape({65536, 32769}).elements(), 2'147'549'184);
  EXPECT_THAT([] { return Shape({huge, huge}); }, fails_with("too many elements"));
  EXPECT_THAT([] { return Shape({0, huge, huge}); }, fails_with("too many elements"));
  EXPECT_THAT([] { return Shape({4, -1}); }, fails_with("negative size"));
  EXPECT_THAT([] { return Shape({1, 1, 1, 1, 1, 1, 1, 1}).appended(1); }, fails_with("at most 8 axes"));
}

float rounded(float x) { return static_cast<float>(BFloat16(x)); }

TEST(BFloat16, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(rounded(1 + 0x1p-8F), 1);
  EXPECT_EQ(rounded(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(rounded(1 + 0x1p-8F + 0x1p-23F), 1 + 0x1p-7F);
  EXPECT_EQ(rounded(-1 - 0x1p-8F + 0x1p-23F), -1);
  EXPECT_EQ(rounded(std::numeric_limits<float>::max()), std::numeric_limits<float>::infinity());
}

TEST(BFloat16, KeepsEveryOwnValueAndEveryNaN) {
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto value = std::bit_cast<float>(bits << 16);
    ASSERT_TRUE(std::isnan(value) ? std::isnan(rounded(value)) : BFloat16(value).bits == bits) << bits;
  }
  EXPECT_TRUE(std::isnan(rounded(std::bit_cast<float>(0x7F800001U))));
  EXPECT_TRUE(std::isnan(rounded(std::bit_cast<float>(0xFFFFFFFFU))));
}

TEST(Tensor, HandlesShareElementsAndClonesDoNot) {
  const Tensor tensor = Tensor::of({3, 2}, {0, 1, 2, 3, 4, 5});
  const Tensor copy = tensor.clone();
  EXPECT_FALSE(tensor.is_shared());
  const Tensor row = tensor[1];
  EXPECT_TRUE(tensor.is_shared());
  row.copy_from(Tensor::full({2}, 9));
  EXPECT_THAT(tensor.reshape({6}).values(), ElementsAre(0, 1, 9, 9, 4, 5));
  EXPECT_THAT(tensor.slice(1, 2).values(), ElementsAre(9, 9, 4, 5));
  EXPECT_THAT(copy.values(), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(tensor.slice(3, 0).size(), 0);
  EXPECT_FALSE(Tensor().clone());
  EXPECT_TRUE(Tensor().bytes().empty());
}

TEST(Tensor, WorksInForeignMemoryAndKeepsItsOwner) {
  auto owner = std::make_shared<std::vector<float>>(5, 1.F);
  const std::weak_ptr<std::vector<float>> watched = owner;
  Tensor row = Tensor::over(&(*owner)[1], {2, 2}, DType::f32, Device::cpu, owner)[1];
  EXPECT_TRUE(row.is_shared());
  row.copy_from(Tensor::full({2}, 9));
  EXPECT_THAT(*owner, ElementsAre(1, 1, 1, 9, 9));
  EXPECT_THAT([&] { Tensor::over(row.address() + 2, {1}); }, test::fails_with("aligned to 4 bytes"));
  owner.reset();
  EXPECT_FALSE(watched.expired());
  row = {};
  EXPECT_TRUE(watched.expired());
}

TEST(Tensor, HoldsEachDtype) {
  EXPECT_THAT(Tensor::of({2}, {1.001F, -3}, DType::bf16).values(), ElementsAre(1, -3));
  EXPECT_EQ(Tensor::of({2, 1}, {1, 2}, DType::bf16)[1].item(), 2);
  EXPECT_THAT(Tensor::of_ids({2}, {7, -1}).values(), ElementsAre(7, -1));
  EXPECT_THAT(Tensor::zeros({3}, DType::bf16).values(), ElementsAre(0, 0, 0));
  EXPECT_EQ(Tensor::empty({3}, DType::bf16).bytes().size(), 6);
}

TEST(Tensor, RefusesMisuse) {
  const Tensor tensor = Tensor::zeros({3, 2});
  EXPECT_THAT([&] { tensor.reshape({5}); }, fails_with("[3, 2] and [5] differ"));
  EXPECT_THAT([&] { tensor.slice(2, 2); }, fails_with("do not fit"));
  EXPECT_THAT([&] { tensor[-1]; }, fails_with("do not fit"));
  EXPECT_THAT([&] { tensor.item(); }, fails_with("expected one element"));
  EXPECT_THAT([&] { tensor.span<BFloat16>(); }, fails_with("of bf16, got f32"));
  EXPECT_THAT([&] { tensor.copy_from(Tensor::zeros({2, 3})); }, fails_with("does not fit"));
  EXPECT_THAT([&] { Tensor::over(tensor.address(), {2}, DType::i8); }, fails_with("no tensor holds it"));
  EXPECT_THAT([] { Tensor().span(); }, fails_with("got none"));
  EXPECT_THAT([] { Tensor::of({3}, {1, 2}); }, fails_with("2 values do not fill"));
}

TEST(Memory, BlocksAreAlignedAndDoNotOverlap) {
  for (const Index bytes : {0, 1, 512, 513, 960, 961, 1024, 1025, 100'000}) {
    const Block a(bytes), b(bytes);
    const auto first = reinterpret_cast<std::intptr_t>(a.data());
    EXPECT_EQ(first % 64, 0);
    EXPECT_GE(std::abs(reinterpret_cast<std::intptr_t>(b.data()) - first), bytes);
  }
}

TEST(Memory, TheBlockFreedLastIsReusedFirst) {
  const std::byte* freed_last = nullptr;
  {
    const Block last(5000), first(5000);
    freed_last = last.data();
  }
  const Index before = system_allocation_count();
  EXPECT_EQ(Block(5001).data(), freed_last);
  EXPECT_EQ(system_allocation_count(), before);
  release_idle_memory();
  const Block fresh(5000);
  EXPECT_EQ(system_allocation_count(), before + 1);
}

TEST(Memory, ATensorOutlivesTheThreadThatMadeIt) {
  Tensor tensor;
  std::thread([&] { tensor = Tensor::full({100}, 3).clone(); }).join();
  const Tensor other = Tensor::full({100}, 4);
  EXPECT_THAT(tensor.values(), Each(3));
}

TEST(Memory, NamesTheSizeThatTheSystemRefuses) {
  EXPECT_THAT([] { Tensor::empty({Index{1} << 58}); }, fails_with<Error>("1152921504606846976 bytes"));
}

TEST(Random, StreamsFollowFromTheirKeysAndDiffer) {
  const Random root(7);
  EXPECT_EQ(root.fork("batches").fork(3).bits(5), Random(7).fork("batches").fork(3).bits(5));
  std::set<std::uint64_t> draws;
  for (const Random stream : {root, Random(8), root.fork(0), root.fork(1), root.fork(""), root.fork("ab"),
                              root.fork("ba"), root.fork("a").fork("b")}) {
    for (Index i = 0; i < 100; ++i) draws.insert(stream.bits(i));
  }
  EXPECT_EQ(draws.size(), 800);
}

TEST(Random, UniformDrawsFillTheirRangeEvenly) {
  std::vector<int> tenths(10), digits(10);
  for (Index i = 0; i < 10'000; ++i) {
    ++tenths.at(static_cast<std::size_t>(10 * Random(1).uniform(i)));
    ++digits.at(Random(1).below(10, i));
  }
  const auto within_four_deviations = testing::AllOf(testing::Gt(880), testing::Lt(1120));
  EXPECT_THAT(tenths, Each(within_four_deviations));
  EXPECT_THAT(digits, Each(within_four_deviations));
}

TEST(Random, NormalDrawsHaveTheirMomentsOnAnyThreadCount) {
  const auto draw = [](int threads) {
    const UseThreads use(threads);
    return Random(3).normal({40'000}, 2);
  };
  const Tensor draws = draw(1);
  EXPECT_TRUE(same_bits(draws, draw(3)));
  const auto moment = [&](int power) {
    double sum = 0;
    for (const float x : draws.span()) sum += std::pow(x / 2, power);
    return sum / draws.size();
  };
  EXPECT_NEAR(moment(1), 0, 0.02);
  EXPECT_NEAR(moment(2), 1, 0.03);
  EXPECT_NEAR(moment(4), 3, 0.2);
}

TEST(Parallel, EachLoopCoversItsWorkOnce) {
  for (const int threads : {1, 2, 3, 7}) {
    const UseThreads use(threads);
    for (const Index count : {0, 1, 5, 100}) {
      std::vector<std::atomic<int>> visits(count);
      parallel_for(count, [&](Index i) { visits.at(i) += 1; });
      parallel_ranges(count, 8, [&](Index first, Index last) {
        EXPECT_EQ(first % 8, 0);
        for (Index i = first; i < last; ++i) visits.at(i) += 10;
      });
      parallel_jobs(std::vector<double>(count, 1e9), [&](Index i) { visits.at(i) += 100; });
      for (const std::atomic<int>& of_index : visits) EXPECT_EQ(of_index.load(), 111);
    }
  }
}

TEST(Parallel, OnlyADominantJobKeepsTheThreadsToItself) {
  const UseThreads use(3);
  const std::vector<double> costs = {1e6, 1e12, 1e6, 1e6};
  std::vector<int> threads(costs.size());
  parallel_jobs(costs, [&](Index i) { threads[i] = available_threads(); });
  EXPECT_THAT(threads, ElementsAre(1, 3, 1, 1));
}

TEST(Parallel, TheLowestFailureReachesTheCaller) {
  const UseThreads use(3);
  const auto fail_from_five = [](Index i) { require(i < 5, "task {} failed", i); };
  EXPECT_THAT([&] { parallel_for(50, fail_from_five); }, fails_with("task 5 failed"));
  EXPECT_EQ(available_threads(), 3);
  EXPECT_THAT([] { set_thread_count(0); }, fails_with("threads must be from 1"));
}

TEST(MatrixView, ReadsParametersAsMatrices) {
  EXPECT_EQ(MatrixView::plain({8, 4}).shape(), Shape({1, 8, 4}));
  EXPECT_EQ(MatrixView::plain({8}).shape(), Shape({1, 1, 8}));
  EXPECT_EQ(MatrixView::expert_bank({3, 8, 4}).split(2).shape(), Shape({6, 4, 4}));
  EXPECT_EQ(MatrixView::convolution({8, 4, 3, 3}).shape(), Shape({1, 8, 36}));
  const Parameter qkv{.name = "qkv", .role = Role::hidden, .view = MatrixView::plain({24, 8}), .heads = 3};
  EXPECT_EQ(qkv.per_head().shape(), Shape({3, 8, 8}));
  EXPECT_THAT([] { MatrixView::plain({8, 4, 3}); }, fails_with("no plain matrix"));
  EXPECT_THAT([] { MatrixView::expert_bank({8, 4}); }, fails_with("[experts, out, in]"));
  EXPECT_THAT([] { MatrixView::convolution({8, 4}); }, fails_with("[out, in, kernel...]"));
  EXPECT_THAT([] { MatrixView::plain({20, 8}).split(3); }, fails_with("20 rows do not split into 3"));
}

}  // namespace
}  // namespace gyre::test
