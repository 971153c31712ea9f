#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/backend.hpp"
#include "lab/cli/command.hpp"
#include "lab/ranks/launch.hpp"
#include "lab/ranks/mpi.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"

namespace gyre::lab {
namespace {

using Form = Option::Form;

constexpr int failed = 1, bad_input = 2;

/// They replace any of the command's own with the same name.
void add_common_options(Command& command) {
  const auto add = [&](Option option) {
    option.group = "Common";
    std::erase_if(command.options, [&](const Option& own) { return own.name == option.name; });
    command.options.push_back(std::move(option));
  };
  if (command.computes) {
    add({"precision", command.trains ? "auto|f32|bf16|int8" : "auto|f32|bf16",
         "of the products; auto is bf16 where the hardware has it", "auto"});
    add({"device", "cpu|cuda", "where to compute", "cpu"});
    add({"threads", "N", "results do not depend on it", std::to_string(thread_count())});
  }
  add({.name = "json", .help = "print the result as one JSON object", .form = Form::toggle});
}

bool is_positional(const Option& option) {
  return option.form == Form::positional || option.form == Form::optional || option.form == Form::positionals;
}

std::string help_of(const Command& command) {
  constexpr std::size_t column = 30;
  std::string usage = "gyre " + command.name, list, group;
  for (const Option& option : command.options) {
    std::string left = option.placeholder;
    if (is_positional(option)) {
      usage += option.form == Form::optional ? " [" + left + "]" : " " + left;
    } else if (option.form == Form::toggle) {
      left = (option.fallback == "true" ? "--[no-]" : "--") + option.name;
    } else {
      left = fmt::format("--{} {}", option.name, option.placeholder);
    }
    if (option.group != group) list += fmt::format("\n{}:\n", group = option.group);
    if (left.size() >= column) left += "\n" + std::string(column + 2, ' ');
    const bool shows_default = !option.fallback.empty() && option.fallback != "false";
    list += fmt::format("  {:<{}}{}{}\n", left, column, option.help,
                        shows_default ? " [" + option.fallback + "]" : "");
  }
  return fmt::format("{}\n\nUsage: {} [OPTIONS]\n{}", command.summary, usage, list);
}

std::string help_of(const std::vector<Command>& commands) {
  std::string help =
      "Gyre: a transformer lab for the Muon family of optimizers.\n\nUsage: gyre COMMAND [OPTIONS]\n\n";
  for (const Command& command : commands) help += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return help + "\n`gyre COMMAND --help` lists a command's options, and `gyre --version` gives the version.\n";
}

void declare(CLI::App& parser, const Option& option, Arguments::Values& given) {
  const std::string& name = option.name;
  if (option.form == Form::toggle) {
    parser.add_flag_function(fmt::format("--{0},!--no-{0}", name), [&given, name](std::int64_t votes) {
      given[name] = {votes > 0 ? "true" : "false"};
    });
    return;
  }
  CLI::Option* declared = parser.add_option(is_positional(option) ? name : "--" + name,
                                            [&given, name](const CLI::results_t& values) {
                                              given[name] = values;
                                              return true;
                                            });
  declared->required(is_positional(option) && option.form != Form::optional);
  if (option.form == Form::value) declared->take_last();
  if (option.form == Form::repeated) declared->take_all();
  if (option.form == Form::pair) declared->expected(1, 2)->allow_extra_args();
  if (option.form == Form::positionals) declared->expected(1, -1)->allow_extra_args();
}

/// Nothing if the user has asked for help, and got it.
std::optional<Arguments> parse(const Command& command, int count, const char* const* words) {
  Arguments::Values given;
  CLI::App parser;
  for (const Option& option : command.options) declare(parser, option, given);
  try {
    parser.parse(count, words);
  } catch (const CLI::CallForHelp&) {
    print(help_of(command));
    return std::nullopt;
  } catch (const CLI::ExtrasError&) {
    refuse("unexpected argument '{}'; see `gyre {} --help`", parser.remaining().front(), command.name);
  } catch (const CLI::ParseError& fault) {
    refuse("{}; see `gyre {} --help`", fault.what(), command.name);
  }

  Arguments arguments(command.options, given);
  const int copies = Launch::of_this_process().count;
  require(copies <= 1 || command.joins_ranks || arguments.has("shard"),
          "`gyre {}` would do the same work {} times: only `train` and `study run --shard` take several "
          "ranks; start it once, or with `srun --mpi=none`",
          command.name, copies);
  if (command.computes) {
    kernels::on(arguments.device());  // Refuses a bad GYRE_ISA before any work.
    arguments.precision();
    set_thread_count(parse_threads(arguments.text("threads")));
  }
  return arguments;
}

int run(Command command, int count, const char* const* words, const Ranks& ranks) {
  add_common_options(command);
  std::optional<Arguments> arguments;
  ranks.agree([&] { arguments = parse(command, count, words); });
  if (!arguments) return 0;
  const Outcome outcome = command.run(*arguments);
  print(arguments->is_on("json") || outcome.wants_json ? outcome.json.text() + "\n" : outcome.text);
  return outcome.exit_status;
}

int dispatch(const std::vector<Command>& commands, int count, const char* const* words, const Ranks& ranks) {
  if (count < 2) {
    tell(help_of(commands));
    return bad_input;
  }
  const std::string_view first = words[1];
  if (first == "help" && count > 2 && words[2] != first)
    return dispatch(commands, 3, std::array{words[0], words[2], "--help"}.data(), ranks);
  if (first == "--help" || first == "-h" || first == "help" || first == "--version") {
    print(first == "--version" ? "gyre " GYRE_VERSION "\n" : help_of(commands));
    return 0;
  }
  const auto command = std::ranges::find(commands, first, &Command::name);
  require(command != commands.end(), "unknown command '{}'; see `gyre --help`", first);
  return run(*command, count - 1, words + 1, ranks);
}

int complain(const std::exception& fault, const Ranks& ranks) {
  const int exit_status = dynamic_cast<const InputError*>(&fault) != nullptr ? bad_input : failed;
  std::string message = dynamic_cast<const std::bad_alloc*>(&fault) != nullptr ? "out of memory" : fault.what();
  std::ranges::replace(message, '\n', ' ');
  if (ranks.count() == 1 || dynamic_cast<const CommonFailure*>(&fault) != nullptr) {
    tell("gyre: " + message);
  } else {
    set_silent(false);
    tell(fmt::format("gyre: {}: {}", ranks.name(), message));
    ranks.abort(exit_status);
  }
  return exit_status;
}

}  // namespace

int run_command_line(const std::vector<Command>& commands, int count, const char* const* words) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file past its size limit then fails as on a full disk.
  const Ranks* ranks = &Ranks::alone();
  try {
    const auto command =
        std::ranges::find(commands, std::string_view(count > 1 ? words[1] : ""), &Command::name);
    if (command != commands.end() && command->joins_ranks) ranks = &join_ranks();
    set_silent(ranks->rank() > 0);
    return dispatch(commands, count, words, *ranks);
  } catch (const std::exception& fault) {
    return complain(fault, *ranks);
  }
}

void print(std::string_view text) {
  if (is_silent()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
  }
}

}  // namespace gyre::lab
