#include "core/error.hpp"
#include "kernels/cuda/runtime.hpp"
#include "tests/cuda/gpu.hpp"

namespace gyre::test {

void skip_without_gpu() {
  try {
    kernels::cuda::properties();
  } catch (const Error& missing) {
    GTEST_SKIP() << missing.what();
  }
}

void on_each_card(const std::function<void()>& body) { body(); }

void on_small_cards(const std::function<void()>& body) { body(); }

void on_one_card(const std::function<void()>& body) { body(); }

void in_each_order(const std::function<void()>& body) {
  for (int round = 0; round < 3; ++round) body();
}

}  // namespace gyre::test
