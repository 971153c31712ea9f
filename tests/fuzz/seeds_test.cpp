// The fuzzer's targets, without the fuzzer.

#include "tests/fuzz/parsers.hpp"
#include "tests/lab/workspace.hpp"

namespace gyre::test {
namespace {

class EachParser : public Workspace, public testing::WithParamInterface<Parser> {};

TEST_P(EachParser, AcceptsItsSeedsAndSurvivesTheirCuts) {
  constexpr std::size_t cuts = 20;
  const Parser& parser = GetParam();
  for (const std::string& seed : parser.seeds()) {
    EXPECT_TRUE(parser.accepts(seed)) << seed;
    std::size_t refused = 0;
    for (std::size_t cut = 1; cut < cuts; ++cut)
      refused += parser.accepts(seed.substr(0, seed.size() * cut / cuts)) ? 0 : 1;
    EXPECT_GT(refused, 0) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, EachParser, testing::ValuesIn(parsers()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace gyre::test
