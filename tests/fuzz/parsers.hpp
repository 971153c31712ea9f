#pragma once

#include <string>
#include <vector>

namespace gyre::test {

/// A reader of files that come from outside, as a fuzzer sees it. One input holds all its files, and they are
/// written to the current folder.
struct Parser {
  std::string name;
  std::vector<std::string> files;
  /// Inputs that it accepts. This comes first, since it may also write files that stay the same.
  std::vector<std::string> (*seeds)();
  void (*read)();

  /// False if the input is refused with an InputError. Any other exception is a fault, and passes through.
  bool accepts(std::string_view input) const;
};

const std::vector<Parser>& parsers();

}  // namespace gyre::test
