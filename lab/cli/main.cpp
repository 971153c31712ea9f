#include "lab/cli/commands.hpp"

int main(int count, char** words) {
  return gyre::lab::run_command_line(gyre::lab::all_commands(), count, words);
}
