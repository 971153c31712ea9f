#pragma once

#include "lab/cli/command.hpp"

namespace gyre::lab {

inline Option positional(const char* name, const char* help) {
  return {.name = name, .placeholder = name, .help = help, .form = Option::Form::positional};
}

// run_commands.cpp
Command demo_command();
Command train_command();
Command report_command();

// model_commands.cpp
Command eval_command();
Command sample_command();
Command tokenize_command();
Command polar_command();

// Each in a file of its name.
Command inspect_command();
Command geometry_command();
Command study_command();
Command parity_command();
Command bench_command();

inline std::vector<Command> all_commands() {
  return {demo_command(),     train_command(),   eval_command(),   sample_command(),
          tokenize_command(), inspect_command(), polar_command(),  geometry_command(),
          study_command(),    report_command(),  parity_command(), bench_command()};
}

}  // namespace gyre::lab
