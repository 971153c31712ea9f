// libFuzzer's way into the parser that GYRE_PARSER names. fuzz.sh starts it in an empty folder.

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "core/file.hpp"
#include "tests/fuzz/parsers.hpp"

namespace gyre::test {
namespace {

const Parser& chosen_parser() {
  static const std::string name = std::getenv("GYRE_PARSER") != nullptr ? std::getenv("GYRE_PARSER") : "";
  const auto parser = std::ranges::find(parsers(), name, &Parser::name);
  require(parser != parsers().end(), "GYRE_PARSER must name a parser, got '{}'", name);
  return *parser;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  create_directory(Path("seeds"));
  int number = 0;
  for (const std::string& seed : chosen_parser().seeds()) write_file(fmt::format("seeds/{}", ++number), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  chosen_parser().accepts({bytes, size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace gyre::test
