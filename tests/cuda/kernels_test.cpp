#include "tests/cuda/gpu.hpp"

namespace gyre::test {
namespace {

class Kernel : public Cuda, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Cuda, Kernel,
                         testing::Values("map", "reduce", "layer_norm", "layer_norm_backward", "rope",
                                         "attention", "attention_backward", "embedding", "embedding_backward",
                                         "cross_entropy", "dropout", "adam"),
                         [](const auto& info) { return info.param; });

TEST_P(Kernel, MatchesItsReference) {
  on_each_card([] { expect_parity(cases_of(GetParam())); });
}

}  // namespace
}  // namespace gyre::test
