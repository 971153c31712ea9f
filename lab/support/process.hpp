#pragma once

#include <array>
#include <string>
#include <vector>

namespace gyre::lab {

struct ProgramResult {
  /// As a shell gives it: 127 if the program did not start, and 128 + N after signal N.
  int status;
  std::string output, errors;
};

/// A program from the PATH, run with no shell. Its streams are files in memory, so neither side can block.
class Program {
 public:
  explicit Program(const std::vector<std::string>& arguments, std::string_view input = {});
  /// Kills a program that was not waited for.
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  void send(int signal) const;
  ProgramResult wait();

 private:
  std::array<int, 3> streams_{};
  int id_ = 0;
};

}  // namespace gyre::lab
