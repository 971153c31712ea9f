// What needs a GPU of a chosen size, and so the twin.

#include "kernels/cuda/queue.hpp"
#include "lab/learner.hpp"
#include "optim/arithmetic.hpp"
#include "tests/cuda/twin/twin.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

TEST(CudaSmallGpu, IdleBlocksMakeRoomOnlyAfterTheRecordedWorkHasUsedThem) {
  const Tensor result = Tensor::zeros({}, DType::f32, Device::cuda);
  release_idle_memory();
  const Index in_use = kernels::cuda::total_bytes() - kernels::cuda::free_bytes();
  const twin::UseSettings small({.memory_bytes = in_use + 1'000'000});
  kernels::as_one_graph(Device::cuda, [&] {
    for (const Index size : {150'000, 200'000}) {
      const Tensor large = result.empty_like({size}, DType::f32);
      optim::fill(large[0], 2);
      optim::combine(result, 1, result, 1, large[0]);
    }
  });
  EXPECT_EQ(result.item(), 4);
}

TEST(CudaSmallGpu, ABatchIsOneShardUnlessAccumulateOrMemorySaysOtherwise) {
  lab::Workload work{TransformerConfig{.vocabulary = 36}, Device::cuda, DType::bf16,
                     Passes::forward_and_backward,        32,           128};
  EXPECT_EQ(lab::Sharding::of(work).count(), 1);
  work.least_shards = 4;
  EXPECT_EQ(lab::Sharding::of(work).count(), 4);

  constexpr Index capacity = 50'000'000;
  const twin::UseSettings small({.memory_bytes = capacity});
  EXPECT_GT(lab::Sharding::of(work).count(), 4);
  EXPECT_LT(work.activation_bytes(), capacity / 2);
}

}  // namespace
}  // namespace gyre::test
