#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "core/types.hpp"
#include "lab/support/json.hpp"

// A subcommand is data: its options and a function. To add one, declare and list it in commands.hpp.

namespace gyre::lab {

struct Option {
  enum class Form : std::uint8_t {
    value,        ///< --name VALUE
    pair,         ///< --name A,B or --name A B
    repeated,     ///< --name VALUE, any number of times
    toggle,       ///< --name or --no-name, which give "true" and "false"
    positional,   ///< VALUE, which must be given
    optional,     ///< VALUE, or nothing
    positionals,  ///< VALUE…, at least one
  };

  std::string name;
  /// What stands for the value in the help.
  std::string placeholder;
  std::string help;
  /// The value if none is given.
  std::string fallback;
  Form form = Form::value;
  std::string group = "Options";
};

/// A command's options as the user gave them. Each reader falls back on the option's default, and refuses a
/// value that is missing or bad, naming the option.
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>>;

  Arguments(std::vector<Option> options, Values given)
      : options_(std::move(options)), given_(std::move(given)) {}

  const Values& given() const { return given_; }
  bool has(const std::string& name) const { return given_.contains(name); }

  std::string text(const std::string& name) const;
  bool is_on(const std::string& name) const { return has(name) && text(name) == "true"; }
  Index integer(const std::string& name, Index least, Index most = std::numeric_limits<Index>::max()) const;
  double number(const std::string& name) const;
  /// The position of the value among the choices in the option's placeholder, "a|b|c".
  int choice(const std::string& name) const;

  // Of a command that computes.
  Device device() const;
  DType precision() const;

 private:
  const Option& option(const std::string& name) const;

  std::vector<Option> options_;
  Values given_;
};

/// What goes to standard output: the object under --json, and otherwise the text.
struct Outcome {
  JsonObject json;
  std::string text;
  int exit_status = 0;
  /// For a command that can be asked for JSON by other means than the flag.
  bool wants_json = false;
};

struct Command {
  std::string name;
  std::string summary;
  /// Every command also gets --json.
  std::vector<Option> options;
  /// Throws InputError for exit status 2; any other exception gives 1.
  std::function<Outcome(const Arguments&)> run;
  /// Adds --precision, --device and --threads. The thread count is set before `run`.
  bool computes = true;
  /// Whether the ranks of an MPI launcher run it together. Any other command refuses them, unless each has a
  /// --shard.
  bool joins_ranks = false;
  /// Whether it takes training steps, and so --precision int8.
  bool trains = false;
};

/// Runs the command that the arguments name, prints its outcome or one line of error, and returns the exit
/// status.
int run_command_line(const std::vector<Command>& commands, int count, const char* const* words);

/// To standard output, at once. Throws Error if it cannot be written.
void print(std::string_view text);

}  // namespace gyre::lab
