#include "lab/cli/commands.hpp"

int main(int count, char** words) {
  using namespace gyre::lab;
  return run_command_line(
      {
          demo_command(),
          train_command(),
          eval_command(),
          sample_command(),
          inspect_command(),
          polar_command(),
          report_command(),
          parity_command(),
          bench_command(),
      },
      count, words);
}
