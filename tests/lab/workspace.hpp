#pragma once

#include <cstdlib>

#include "core/file.hpp"
#include "core/safetensors.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {

/// Runs a test inside an empty folder of its own.
class Workspace : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = std::filesystem::temp_directory_path() / "gyre-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    current_path(folder_);
  }
  void TearDown() override {
    current_path(previous_);
    remove_all(folder_);
  }

 private:
  Path previous_ = std::filesystem::current_path(), folder_;
};

/// About 1,400 characters.
inline std::string sample_text() {
  std::string text;
  for (int i = 0; i < 40; ++i) text += fmt::format("the wind turns, and {} sails answer.\n", i * i % 23);
  return text;
}

inline std::map<std::string, Tensor> read_tensors(const Path& path) {
  const safetensors::Reader file(path);
  std::map<std::string, Tensor> tensors;
  for (const safetensors::Entry& entry : file.entries()) tensors[entry.name] = file.tensor(entry);
  return tensors;
}

/// Whether two runs wrote the same bytes.
inline testing::AssertionResult same_run(const Path& a, const Path& b) {
  for (const char* name : {"config.toml", "metrics.jsonl", "checkpoint.safetensors"}) {
    if (read_file(a / name) != read_file(b / name)) return testing::AssertionFailure() << name << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace gyre::test
