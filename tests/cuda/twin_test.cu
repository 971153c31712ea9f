#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"
#include "tests/cuda/gpu.hpp"
#include "tests/cuda/planted_bug.hpp"
#include "tests/cuda/twin/twin.hpp"
#include "tests/expectations.hpp"

// That the twin is as strict as it claims. These tests run on it alone.

namespace gyre::kernels::cuda {
namespace {

using test::fails_with, test::PlantedBug, twin::Order;

/// What attention.cu with a planted bug does wrong on one ragged case, or nothing.
std::string symptom(PlantedBug bug, Order order) {
  const twin::UseSettings use({.order = order});
  test::planted_bug = bug;
  Backend faulty = on(Device::cuda);
  faulty.attention = attention_with_planted_bug;
  std::vector<parity::Case> cases = test::cases_of("attention");
  std::erase_if(cases, [](const parity::Case& each) {
    return each.precision != DType::bf16 || each.description != "3x2 heads of 8, 131 queries, 131 keys";
  });
  const parity::Finding finding = parity::compare(cases, {&faulty}).at(0);
  if (finding.passed()) return "";
  return finding.worst_case == cases[0].description ? "wrong values" : finding.worst_case;
}

TEST(CudaTwin, CatchesBugsPlantedInTheRealSource) {
  for (const Order order : {Order::ascending, Order::descending, Order::shuffled}) {
    SCOPED_TRACE(static_cast<int>(order));
    EXPECT_EQ(symptom(PlantedBug::none, order), "");
    EXPECT_EQ(symptom(PlantedBug::removed_barrier, order), "wrong values");
    EXPECT_EQ(symptom(PlantedBug::removed_wait, order), "wrong values");
    EXPECT_EQ(symptom(PlantedBug::wrong_index, order), "wrong values");
    EXPECT_THAT(symptom(PlantedBug::short_shared_memory, order),
                testing::HasSubstr("an address outside shared memory"));
  }
}

struct Body {
  void (*run)(float* memory);
  float* memory;
};

void run_body(const Body& body) { body.run(body.memory); }

/// Runs a kernel on four zeros in GPU memory, and gives what it leaves there.
std::vector<float> run(void (*kernel)(float*), const LaunchShape& shape = {{1}, 64, 16}) {
  const Tensor memory = Tensor::zeros({4}, DType::f32, Device::cuda);
  launch<run_body, 64>(shape, Body{kernel, memory.data()});
  return memory.values();
}

void expect_failure(const char* words, void (*kernel)(float*), const LaunchShape& shape = {{1}, 64, 16}) {
  EXPECT_THAT([&] { run(kernel, shape); }, fails_with<Error>(words));
}

TEST(CudaTwin, ReportsWhatWouldHang) {
  expect_failure("deadlock: 32 threads wait at a barrier", [](float*) {
    if (warp_index() == 0) sync_block();
  });
  expect_failure("deadlock: 62 threads wait at a shuffle", [](float*) {
    if (lane_index() != 5) shuffle(0, 0);
  });
  expect_failure("different instructions", [](float*) { lane_index() < 16 ? ballot(true) : shuffle(0U, 0); });
}

TEST(CudaTwin, ReportsWhatWouldFault) {
  expect_failure("a misaligned address", [](float* memory) { aligned<Pair>(memory + 1) = {}; });
  expect_failure("a misaligned source", [](float* memory) { copy_async(shared_memory(), memory + 1); });
  expect_failure("wrote outside its shared memory", [](float*) { shared_memory<float>()[4] = 0; });
  expect_failure("wrote outside its shared memory", [](float*) { shared_memory<float>()[-1] = 0; });
}

TEST(CudaTwin, RefusesWhatACardWouldNotLaunch) {
  const twin::UseSettings use({.card = twin::a100});
  const auto idle = [](float*) {};
  expect_failure("96 threads", idle, {{1}, 96});
  expect_failure("65536 blocks along y", idle, {{1, 65536}, 32});
  expect_failure("bytes of shared memory", idle, {{1}, 32, twin::a100.shared_bytes + 1});
  expect_failure("2 blocks in a cluster", idle, {{2}, 32, 0, 2});
}

TEST(CudaTwin, SharedMemoryIsNanUntilACopyIsWaitedFor) {
  const auto kernel = [](float* memory) {
    if (thread_index() != 0) return;
    const float* const shared = shared_memory<float>();
    memory[1] = shared[0];
    copy_async(shared_memory(), memory, 4);
    commit_copies();
    wait_for_copies<1>();
    memory[2] = shared[0];
    wait_for_copies<0>();
    memory[3] = 7 + shared[0] + shared[3];
  };
  EXPECT_THAT(run(kernel), testing::ElementsAre(0, testing::IsNan(), testing::IsNan(), 7));
}

// A barrier that is missing before a buffer is used again shows only if one warp gets far ahead of another.
TEST(CudaTwin, EitherWarpMayRunFarAhead) {
  const auto last_to_write = [](Order order) {
    const twin::UseSettings use({.order = order});
    return run([](float* memory) {
      sync_block();
      for (int i = 0; i < (warp_index() == 0 ? 9 : 1); ++i) sync_warp();
      memory[0] = static_cast<float>(warp_index());
    })[0];
  };
  EXPECT_EQ(last_to_write(Order::ascending), 1);
  EXPECT_EQ(last_to_write(Order::descending), 0);
}

TEST(CudaTwinDeathTest, TheHostCannotReadGpuMemory) {
  const Tensor memory = Tensor::zeros({4}, DType::f32, Device::cuda);
  EXPECT_DEATH(std::exit(static_cast<int>(*memory.data())), "");
  EXPECT_EQ(memory.values()[0], 0);
}

}  // namespace
}  // namespace gyre::kernels::cuda
