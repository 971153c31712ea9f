#pragma once

#include "lab/run/metrics.hpp"
#include "lab/support/process.hpp"
#include "tests/lab/workspace.hpp"

// Runs the built program.

namespace gyre::lab {

/// Through a shell, which splits the arguments and first runs `setup`.
inline std::vector<std::string> command(const std::string& arguments, const std::string& setup = ":") {
  return {"sh", "-c", fmt::format("{} && exec \"$0\" {}", setup, arguments), GYRE_PROGRAM};
}

inline ProgramResult run_gyre(const std::string& arguments, const std::string& setup = ":") {
  return Program(command(arguments, setup)).wait();
}

/// The standard output of a command that must succeed.
inline std::string output_of(const std::string& arguments, const std::string& setup = ":") {
  const ProgramResult result = run_gyre(arguments, setup);
  EXPECT_EQ(result.status, 0) << arguments << "\n" << result.errors;
  return result.output;
}

inline Metrics json_of(const std::string& arguments) {
  return {parse_json_numbers(output_of(arguments + " --json")).value()};
}

inline void expect_refusal(const std::string& arguments, const char* words, const std::string& setup = ":") {
  const ProgramResult result = run_gyre(arguments, setup);
  EXPECT_EQ(result.status, 2) << arguments;
  EXPECT_EQ(result.output, "") << arguments;
  EXPECT_EQ(std::ranges::count(result.errors, '\n'), 1) << result.errors;
  EXPECT_THAT(result.errors, testing::HasSubstr(words)) << arguments;
}

}  // namespace gyre::lab
