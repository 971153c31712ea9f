#include <fmt/ranges.h>
#include <strings.h>
#include <unistd.h>

#include <set>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/run/folder.hpp"
#include "lab/study/report.hpp"
#include "lab/study/runner.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

using Form = Option::Form;

/// Found from the program, so that an installed tree can move. A build has no such folder.
Path installed_studies() {
  std::error_code none;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", none);
  return (program.parent_path() / GYRE_STUDIES_FROM_PROGRAM).lexically_normal();
}

Path study_file(const std::string& name) {
  if (strcasecmp(Path(name).extension().c_str(), ".toml") == 0) return name;
  const Path folder = exists(installed_studies()) ? installed_studies() : Path(GYRE_STUDIES);
  std::set<std::string> names;
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(folder, none)) {
    if (entry.path().extension() == ".toml") names.insert(entry.path().stem());
  }
  require(!names.empty(), "'{}' is no .toml file, and the built-in studies are missing from {}", name,
          installed_studies().string());
  require(names.contains(name), "a study is a .toml file or one of {}, got '{}'", fmt::join(names, ", "), name);
  return folder / (name + ".toml");
}

/// Whole or not at all, and writable whatever the original is. Of shards that start together, the first wins.
void copy_record(const Path& original, const Path& copy) {
  const Path partial = fmt::format("{}.partial-{}", copy.string(), getpid());
  for (const auto& entry : std::filesystem::recursive_directory_iterator(original)) {
    const Path file = partial / entry.path().lexically_relative(original);
    if (entry.is_directory()) continue;
    create_folder(file.parent_path());
    write_file(file, read_file(entry.path()));
  }
  std::error_code taken;
  rename(partial, copy, taken);
  remove_all(partial);
}

/// A record lies beside its study. An installed one is only read, and continued in a copy.
Path record_folder(const Study& study, bool writes) {
  Path beside = Path(study.file).replace_extension();
  std::error_code absent;
  if (!equivalent(absolute(study.file).parent_path(), installed_studies(), absent)) return beside;
  Path own = Path("runs") / "studies" / study.name();
  if (exists(own) || !exists(beside)) return own;
  if (!writes) return beside;
  copy_record(beside, own);
  tell(fmt::format("{}: copied the installed record to {}", study.name(), own.string()));
  return own;
}

Outcome describe_registration(const Record& record) {
  const Registration& registration = record.registration();
  const std::size_t runs = record.planned_runs().size();
  const std::string file = record.folder() / registration_name;
  return {JsonObject().add("hash", registration.hash).add("runs", runs).add("registration", file),
          fmt::format("{}: {} runs, registered {} as {}\nregistration: {}\n", record.study().name(), runs,
                      registration.date, registration.hash, file)};
}

RunnerOptions runner_options(const Arguments& arguments) {
  const std::string shard = arguments.text("shard");
  const auto parts = split(shard, '/');
  require(parts.size() == 2, "shard must be I/N, as in 1/4, got '{}'", shard);
  RunnerOptions options{arguments.text("device"), parse_threads(arguments.text("threads"))};
  options.jobs = arguments.has("jobs") ? arguments.integer("jobs", 1, max_thread_count) : options.threads;
  options.shards = parse_integer("the N of shard I/N", parts[1], 1);
  options.shard = parse_integer("the I of shard I/N", parts[0], 1, options.shards);
  options.keeps_folders = arguments.is_on("keep");
  return options;
}

Outcome report_it(const Arguments& arguments, const Verdict& verdict) {
  const std::string page = verdict.record().folder() / report_name;
  // Shards may end together, and would all write the same page.
  const File lock(verdict.record().folder(), File::Mode::read);
  if (!arguments.has("shard") || lock.try_lock()) write_study_report(verdict, page);
  if (arguments.has("pictures")) write_pictures(verdict.record(), create_folder(arguments.text("pictures")));
  return {JsonObject().add("report", page), fmt::format("report: {}\n", page)};
}

Outcome run_it(const Arguments& arguments, const Record& record) {
  const Index made = run_study(record, runner_options(arguments));
  const std::size_t missing = record.missing_runs().size();
  if (missing > 0) {
    return {JsonObject().add("made", made).add("missing", missing),
            fmt::format("made {} runs; {} are other shards', or wait for a selection that those decide\n", made,
                        missing)};
  }
  const Verdict verdict(record);
  Outcome outcome = report_it(arguments, verdict);
  return {outcome.json.add("made", made).add("missing", 0), verdict.text() + "\n" + outcome.text};
}

/// An option's group is the action that takes it.
void require_own_options(const Arguments& arguments, const std::string& action) {
  for (const Option& option : study_command().options) {
    require(!arguments.has(option.name) || !option.group.starts_with("For ") || option.group == "For " + action,
            "--{} is for `gyre study {}`", option.name, option.group.substr(4));
  }
}

void require_registered_precision(const Arguments& arguments, const Record& record) {
  if (arguments.text("precision") == "auto") return;
  const std::string asked(name_of(arguments.precision()));
  for (const Point& point : record.study().points) {
    const Variant& variant = point.candidates[0];
    const std::string& registered = record.registration().variants.at(variant.name).at("precision");
    require(registered == asked || variant.settings.contains("precision"),
            "{} is registered in {}; for {}, register it anew with another --out", record.study().name(),
            registered, asked);
  }
}

Outcome run_study_command(const Arguments& arguments) {
  const std::string action = arguments.text("ACTION");
  arguments.choice("ACTION");
  require_own_options(arguments, action);
  const Study study = read_study(study_file(arguments.text("STUDY")));
  const Path folder =
      arguments.has("out") ? Path(arguments.text("out")) : record_folder(study, action != "verdict");
  if (action == "register") register_study(study, folder, std::string(name_of(arguments.precision())));
  const Record record(study, folder);
  require_registered_precision(arguments, record);
  if (action == "register") return describe_registration(record);
  if (action == "run") return run_it(arguments, record);
  const Verdict verdict(record);
  return action == "report" ? report_it(arguments, verdict) : Outcome{verdict.json(), verdict.text()};
}

}  // namespace

Command study_command() {
  const char* run = "For run";
  return {
      .name = "study",
      .summary = "Register an experiment, run it, and give its verdict",
      .options = {{"ACTION", "register|run|verdict|report", "what to do", "", Form::positional},
                  {"STUDY", "STUDY", "a TOML file, or a built-in study's name", "", Form::positional},
                  {"out", "DIR", "the folder of its record, instead of the one beside its file"},
                  {"precision", "auto|f32|bf16|int8", "of arms that name none; registration fixes it", "auto"},
                  {"device", "cpu|cuda", "where to compute", "cpu"},
                  {"threads", "N", "of all runs together", std::to_string(thread_count())},
                  {"jobs", "N", "runs at a time; one for each thread unless given", "", Form::value, run},
                  {"shard", "I/N", "take the I-th of N shares, counted from 1", "1/1", Form::value, run},
                  {"keep", "", "keep each run's folder and checkpoint", "", Form::toggle, run},
                  {"pictures", "DIR", "also write each figure there, as PNG", "", Form::value, "For report"}},
      .run = run_study_command,
      .computes = false};
}

}  // namespace gyre::lab
