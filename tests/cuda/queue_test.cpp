// Tensors on a GPU, and the order of its work.

#include "kernels/cuda/queue.hpp"

#include "autograd/ops.hpp"
#include "optim/arithmetic.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

using kernels::cuda::Traffic;
using kernels::cuda::traffic;
using testing::Each;
using testing::ElementsAre;

constexpr Device gpu = Device::cuda;

class CudaQueue : public Cuda {};

TEST_F(CudaQueue, TensorsMoveBetweenDevicesBitForBit) {
  const Tensor host = Random(1).normal({9, 1001}, 1, DType::bf16), moved = host.to(gpu);
  EXPECT_EQ(moved.device(), gpu);
  EXPECT_EQ(moved.to(gpu).address(), moved.address());
  EXPECT_TRUE(same_bits(moved.clone().to(Device::cpu), host));
  EXPECT_TRUE(same_bits(moved[3].clone().to(Device::cpu), host[3]));
  const Tensor zeros = Tensor::zeros({3, 1001}, DType::bf16, gpu);
  zeros[1].copy_from(moved[2]);
  EXPECT_THAT(zeros[0].values(), Each(0));
  EXPECT_EQ(zeros[1].values(), host[2].values());
  EXPECT_THAT(zeros[2].values(), Each(0));
}

TEST_F(CudaQueue, TheHostIsRefusedGpuMemory) {
  const Tensor tensor = Tensor::zeros({2, 2}, DType::f32, gpu);
  EXPECT_THAT([&] { tensor.span(); }, fails_with("to(Device::cpu)"));
  EXPECT_THAT([&] { tensor.bytes(); }, fails_with("to(Device::cpu)"));
  const UseThreads threads(2);
  EXPECT_THAT([&] { parallel_for(2, [&](Index) { tensor.values(); }); }, fails_with<Error>("parallel loop"));
}

TEST_F(CudaQueue, OpsRefuseOperandsOnTwoDevices) {
  const Var here(Tensor::zeros({2, 2})), there(here.value().to(gpu)), row(Tensor::zeros({2}));
  const Var qkv(Tensor::zeros({1, 2, 6}, DType::f32, gpu));
  const std::vector<std::function<Var()>> mixtures{
      [&] { return here + there; },
      [&] { return matmul(there, here); },
      [&] { return concatenate(here, there, 0); },
      [&] { return linear(here, {there}); },
      [&] { return linear(there, {there, row}); },
      [&] { return linear(there, {there}, {.residual = here}); },
      [&] { return gelu_mlp(there, {there}, {here}); },
      [&] { return layer_norm(there, {row, row}); },
      [&] { return rope(there, rope_table(2, 2)); },
      [&] { return causal_attention(qkv, {.rope_table = rope_table(2, 2)}); }};
  for (const auto& mixture : mixtures) EXPECT_THAT(mixture, fails_with("one operand is on"));
  EXPECT_THAT([&] { embedding(there, Tensor::of_ids({1}, {2}).to(gpu)); }, fails_with("2 is outside [0, 2)"));
}

TEST_F(CudaQueue, AGraphIsBuiltOnceAndUpdatedOnlyWhereArgumentsChange) {
  const Tensor total = Tensor::zeros({3}, DType::f32, gpu);
  const auto add = [&](float factor, float x) {
    kernels::as_one_graph(gpu, [&] {
      optim::combine(total, 1, total, factor, Tensor::full({3}, x).to(gpu));
      // This upload gets the block that the first has just left.
      optim::combine(total, 1, total, 1, Tensor::of({3}, {0, 1000, 2000}).to(gpu));
    });
  };
  add(1, 1);
  const Traffic before = traffic();
  add(1, 2);
  EXPECT_EQ(traffic().nodes_updated, before.nodes_updated);
  add(10, 3);
  EXPECT_EQ(traffic().nodes_updated, before.nodes_updated + 1);
  EXPECT_EQ(traffic().graphs_built, before.graphs_built);
  EXPECT_EQ(traffic().single_launches, before.single_launches);
  kernels::as_one_graph(gpu, [&] { optim::scale(total, 2, total); });
  EXPECT_EQ(traffic().graphs_built, before.graphs_built + 1);
  EXPECT_THAT(total.values(), ElementsAre(66, 6066, 12066));
}

TEST_F(CudaQueue, WorkThatReadsOnTheHostOrThrowsStillRunsInOrder) {
  const Tensor x = Tensor::full({}, 1).to(gpu);
  const Index graphs = traffic().graph_launches;
  kernels::as_one_graph(gpu, [&] {
    kernels::side_by_side(gpu, 1, [&](Index) {
      optim::scale(x, 3, x);
      optim::scale(x, x.item(), x);
    });
    optim::scale(x, 2, x);
  });
  const auto fail_halfway = [&] {
    optim::scale(x, 2, x);
    refuse("halfway");
  };
  EXPECT_THAT([&] { kernels::as_one_graph(gpu, fail_halfway); }, fails_with("halfway"));
  EXPECT_EQ(x.item(), 36);
  EXPECT_EQ(traffic().graph_launches, graphs);
}

TEST_F(CudaQueue, BranchesRunSideBySideWithScratchOfTheirOwn) {
  constexpr Index jobs = 16;
  in_each_order([] {
    const Tensor results = Tensor::empty({jobs}, DType::f32, gpu);
    kernels::as_one_graph(gpu, [&] {
      optim::fill(results, 1);
      kernels::side_by_side(gpu, jobs, [&](Index job) {
        const Tensor scratch = results[job].empty_like();
        optim::fill(scratch, static_cast<float>(job));
        optim::combine(results[job], 1, results[job], 1, scratch);
      });
      optim::scale(results, 2, results);
    });
    for (Index job = 0; job < jobs; ++job) EXPECT_EQ(results[job].item(), 2 * (job + 1));
    EXPECT_EQ(traffic().nodes, 2 + 2 * jobs);
    EXPECT_EQ(traffic().depth, 2 + 2 * jobs / 8);
  });
}

TEST_F(CudaQueue, ABlockFromBeforeTheBranchesIsNotReusedAmongThem) {
  Tensor shared = Tensor::zeros({5}, DType::f32, gpu);
  const std::byte* const address = shared.address();
  kernels::as_one_graph(gpu, [&] {
    kernels::side_by_side(gpu, 1, [&](Index) {
      shared = {};
      EXPECT_NE(Tensor::empty({5}, DType::f32, gpu).address(), address);
    });
  });
  EXPECT_EQ(Tensor::empty({5}, DType::f32, gpu).address(), address);
}

TEST_F(CudaQueue, AFlagTurnsOffKernelsAndUploads) {
  for (const std::int32_t value : {0, 1}) {
    const Tensor flag = Tensor::of_ids({}, {value}).to(gpu), x = Tensor::zeros({2}, DType::f32, gpu);
    kernels::unless(gpu, flag.data<std::int32_t>(), [&] {
      optim::fill(x[0], 1);
      x[1].copy_from(Tensor::full({}, 1));
    });
    EXPECT_THAT(x.values(), Each(1 - value));
  }
}

kernels::Verdict verdict_on(Device device, const std::vector<Tensor>& gradients, float loss) {
  const Tensor memory = Tensor::zeros({sizeof(kernels::Verdict)}, DType::i32, device);
  const Tensor losses = Tensor::of({2}, {1, loss}).to(device);
  std::vector<Tensor> copies;
  std::vector<kernels::View> views;
  for (const Tensor& gradient : gradients) {
    const Index skipped = std::ssize(views) % 2;  // Every other one is misaligned.
    views.push_back(
        kernels::as_flat(copies.emplace_back(gradient.to(device)).slice(skipped, gradient.size() - skipped)));
  }
  auto* const verdict = reinterpret_cast<kernels::Verdict*>(memory.address());
  for (const Index step : {7, 8})
    kernels::check_step(device, {verdict, views, kernels::as_flat(losses), 2, step});
  kernels::Verdict found{};
  copy_bytes(&found, Device::cpu, verdict, device, sizeof found);
  return found;
}

TEST_F(CudaQueue, TheCheckOfAStepAgreesWithTheHosts) {
  std::vector<Tensor> gradients(170);
  for (Index i = 0; i < std::ssize(gradients); ++i)
    gradients[i] = Random(i).normal({i % 83 == 0 ? 9001 : 2 + i});
  const auto expect_agreement = [&](float loss, std::optional<int> culprit) {
    const kernels::Verdict found = verdict_on(gpu, gradients, loss),
                           expected = verdict_on(Device::cpu, gradients, loss);
    for (const kernels::Verdict& verdict : {found, expected}) {
      EXPECT_EQ(verdict.halted, culprit.has_value());
      EXPECT_EQ(verdict.culprit, culprit.value_or(0));
      EXPECT_EQ(verdict.halted_step, culprit ? 7 : 0);
    }
    EXPECT_NEAR(found.gradient_norm, expected.gradient_norm, 1e-6 * expected.gradient_norm);
    EXPECT_NEAR(found.clip_factor, expected.clip_factor, 1e-6 * expected.clip_factor);
  };
  in_each_order([&] { expect_agreement(1, {}); });
  gradients[4].span()[0] = gradients[6].span()[0] = 3e38F;
  expect_agreement(1, {});
  gradients[166].span()[9000] = NAN;
  expect_agreement(1, 166);
  gradients[6].span()[1] = 3e38F;
  expect_agreement(1, 6);
  expect_agreement(INFINITY, kernels::Verdict::the_loss);
}

TEST_F(CudaQueue, RunningOutOfMemorySaysHowMuchWasNeeded) {
  EXPECT_THAT([] { Tensor::empty({Index{1} << 40}, DType::f32, gpu); },
              fails_with<Error>("out of GPU memory: needed 4398046511104 bytes"));
  EXPECT_EQ(Tensor::full({}, 5).to(gpu).clone().item(), 5);
}

}  // namespace
}  // namespace gyre::test
