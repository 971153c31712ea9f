#include <algorithm>

#include "core/error.hpp"
#include "kernels/backend.hpp"
#include "lab/cli/commands.hpp"
#include "lab/ranks/mpi.hpp"
#include "lab/report/report.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/train.hpp"
#include "lab/support/terminal.hpp"

namespace gyre::lab {
namespace {

using Form = Option::Form;

/// The values of the flags that the user gave, as settings.
Given flags_of(const Arguments& arguments) {
  Given flags;
  for (const auto& entry : arguments.given()) flags[entry.first] = arguments.text(entry.first);
  return flags;
}

JsonObject json_of(const RunResult& run) {
  return run.history.back()
      .json()
      .add("optimizer", run.settings.optimizer.optimizer)
      .add("parameters", parameter_count(run.settings.sizes()))
      .add("precision", name_of(run.settings.precision))
      .add("isa", kernels::on(run.settings.device).name)
      .add("seconds", run.seconds)
      .add("out", run.folder.string());
}

Outcome run_train(const Arguments& arguments) {
  Given given = flags_of(arguments);
  const Ranks& ranks = join_ranks();
  ranks.agree([&] {
    if (given.erase("config") > 0) given = overlay(read_config(arguments.text("config")), given);
  });
  const RunResult run = train(given, {.ranks = ranks, .report = write_run_report});
  const Metrics& last = run.history.back();
  const std::string report = run.folder / report_name;
  const std::string accuracy =
      run.settings.has_images() ? fmt::format(" and accuracy {:.4f}", last["val_accuracy"]) : "";
  return {.json = json_of(run).add("report", report),
          .text = fmt::format("validation NLL {:.4f}{} at step {}, in {}\nreport: {}\n", last["val_nll"],
                              accuracy, last["step"], format_duration(run.seconds), report),
          .wants_json = run.settings.json};
}

Outcome run_demo(const Arguments& arguments) {
  // Enough lines that none can be learnt by heart, and a model that learns to copy in half a minute.
  Given given = flags_of(arguments);
  given.insert({{"data", "copy"},
                {"copy-lines", "4096"},
                {"copy-weight", "50"},
                {"layers", "2"},
                {"width", "64"},
                {"batch", "32"},
                {"steps", arguments.text("steps")},
                {"eval-every", "100"}});
  resolve(given);  // Bad input must leave no folder behind.
  const Path folder = arguments.has("out") ? Path(arguments.text("out")) : create_numbered_folder("demo");

  Table table{{"optimizer", "val NLL", "probe", "attention logit", "its bound", "spectral norm", "time"}};
  std::vector<JsonObject> results;
  std::vector<Path> folders;
  for (const char* optimizer : {"muon", "dervish", "tether"}) {
    given["optimizer"] = optimizer;
    given["out"] = folders.emplace_back(folder / optimizer);
    const RunResult run = train(given, {.report = write_run_report});
    tell("");
    const Metrics& last = run.history.back();
    table.push_back(
        {optimizer, fmt::format("{:.4f}", last["val_nll"]), fmt::format("{:.2f}", last["probe_accuracy"]),
         fmt::format("{:.1f}", last["attn_logit_max"]), fmt::format("{:.1f}", last["attn_logit_bound"]),
         fmt::format("{:.2f}", last["spectral_max"]), format_duration(run.seconds)});
    results.push_back(json_of(run));
  }
  const std::string report = folder / report_name;
  write_report(folders, report);
  return {
      JsonObject().add("runs", results).add("report", report),
      fmt::format("{}\nThe probe is the share of unseen lines whose key the model copies; chance is 0.125.\n"
                  "Training weighs that letter 50-fold, which keeps its loss above the validation NLL.\n"
                  "Dervish holds every spectral norm at or below 1, which keeps its bound on the logits low.\n"
                  "Tether caps all that a logit depends on, so its bound is the one that you choose: 16 here.\n"
                  "report: {}\n",
                  format_table(table), report)};
}

Outcome run_report(const Arguments& arguments) {
  const std::vector<std::string>& folders = arguments.given().at("DIR");
  const std::string page = arguments.text("out");
  require_no_run_file(page);
  write_report({folders.begin(), folders.end()}, page);
  return {JsonObject().add("report", page), fmt::format("report: {}\n", page)};
}

}  // namespace

Command demo_command() {
  return {.name = "demo",
          .summary = "Train Muon beside Dervish and Tether on the copy task, in about a minute",
          .options = {{"out", "DIR", "the folder for the runs, instead of a new one under runs/"},
                      {"steps", "N", "for each optimizer", "1000"},
                      {"seed", "N", "for weights and batches", std::to_string(RunSettings().seed)},
                      {.name = "resume", .help = "continue the runs in --out", .form = Form::toggle}},
          .run = run_demo,
          .trains = true};
}

Command train_command() {
  Command command{"train", "Train a transformer on a text, or an MLP on images", {}, run_train};
  command.joins_ranks = command.trains = true;
  command.options.push_back({"config", "FILE", "TOML with any of the flags below as keys; flags win"});
  RunSettings defaults{.optimizer = optim::defaults(usual_optimizer)};
  for (const Setting& setting : settings_table(defaults)) {
    const Form form = setting.kind == Setting::Kind::truth  ? Form::toggle
                      : setting.kind == Setting::Kind::pair ? Form::pair
                                                            : Form::value;
    command.options.push_back(
        {setting.name, setting.placeholder, setting.help, setting.print(), form, setting.group});
  }
  return command;
}

Command report_command() {
  return {.name = "report",
          .summary = "Compare runs on one self-contained HTML page",
          .options =
              {{.name = "DIR", .placeholder = "DIR...", .help = "the runs' folders", .form = Form::positionals},
               {"out", "FILE", "the page to write", report_name}},
          .run = run_report,
          .computes = false};
}

}  // namespace gyre::lab
