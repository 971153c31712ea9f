#include "lab/run/train.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "kernels/backend.hpp"
#include "lab/ranks/launch.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/diagnostics.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/trainer.hpp"
#include "lab/support/deferred_stop.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/values.hpp"

// A run survives a kill at any moment because of the order of its writes: config.toml first, and then at each
// evaluation the line of metrics before the checkpoint. Resuming drops the lines that the checkpoint has not
// reached, and computes them again.

namespace gyre::lab {
namespace {

std::string summary_line(const Metrics& metrics) {
  const double accuracy = metrics["val_accuracy"];
  const std::string own =
      std::isnan(accuracy)
          ? fmt::format("logit {:.3g} (bound {:.4g})", metrics["attn_logit_max"], metrics["attn_logit_bound"])
          : fmt::format("accuracy {:.4f}", accuracy);
  std::string line = fmt::format("step {:>5}  val {:.4f}  train {:.4f}  {}  norm {:.3g}", metrics["step"],
                                 metrics["val_nll"], metrics["train_nll"], own, metrics["spectral_max"]);
  if (const double probe = metrics["probe_accuracy"]; !std::isnan(probe))
    line += fmt::format("  probe {:.2f}", probe);
  return line;
}

void announce(const Trainer& trainer, const Path& folder, const Ranks& ranks) {
  const RunSettings& settings = trainer.state().settings;
  const bool is_shared = ranks.count() > 1;
  tell(fmt::format("{}: {}, {} parameters, {} on {}, {}{} thread{}", folder.string(),
                   settings.optimizer.optimizer, format_count(std::llround(parameter_count(settings.sizes()))),
                   name_of(settings.precision), kernels::on(settings.device).name,
                   is_shared ? fmt::format("{} ranks of ", ranks.count()) : "", thread_count(),
                   thread_count() == 1 ? "" : "s"));
  tell(trainer.task().summary());
  const Path source = settings.data.source, beside = is_directory(source) ? source : source.parent_path();
  if (settings.data.tokenizer == Tokenizer::ids && settings.data.id_count == DataSettings().id_count &&
      exists(beside / "meta.pkl"))
    tell("meta.pkl is not read, so the model has GPT-2's ids; give that file's vocab_size as --vocabulary");
  tell(fmt::format("expected to need about {} of {}memory{}", format_bytes(trainer.task().memory_estimate()),
                   settings.device == Device::cuda ? "GPU " : "", is_shared ? " on each rank" : ""));
  const std::string advice = advice_on_launch(thread_count());
  if (!advice.empty() && settings.device == Device::cpu) tell(advice);
}

struct OpenRun {
  std::optional<Trainer> trainer;
  /// The evaluations so far. A run that has no checkpoint yet has none.
  std::vector<Metrics> history;
  /// Rank 0's.
  std::optional<RunFolder> lock;
  Path folder;
};

/// Takes the remaining steps, and returns the seconds that they took.
double take_steps(OpenRun& run, const TrainOptions& options) {
  const Ranks& ranks = options.ranks;
  Trainer& trainer = *run.trainer;
  const RunState& state = trainer.state();
  const RunSettings& settings = state.settings;
  const DeferredStop deferred;
  Progress progress(state.step, settings.schedule.steps, settings.batch * settings.positions(),
                    settings.has_images() ? "images" : "tokens");
  const auto evaluate_and_save = [&] {
    const Metrics& metrics = run.history.emplace_back(trainer.evaluate());
    ranks.on_first([&] {
      append_metrics(run.folder / metrics_name, metrics);
      progress.note(summary_line(metrics));
      require_logits_within_bounds(metrics, stored_as(settings.precision));
    });
    trainer.save(run.folder / checkpoint_name);
  };

  if (run.history.empty()) evaluate_and_save();
  while (state.step < settings.schedule.steps) {
    const bool stops = ranks.sum(DeferredStop::is_requested() ? 1 : 0) > 0;
    options.watch(state.step);
    if (stops) {
      trainer.save(run.folder / checkpoint_name);
      ranks.on_first([&] {
        throw Error(fmt::format("stopped after step {}; continue with: gyre train --out {} --resume",
                                state.step, shell_word(run.folder.string())));
      });
    }
    const double loss = trainer.step(std::min({trainer.steps_at_once(), settings.schedule.steps - state.step,
                                               settings.eval_every - state.step % settings.eval_every}));
    progress.advance(state.step, fmt::format("loss {:.3f}", loss));
    if (state.step % settings.eval_every == 0 || state.step == settings.schedule.steps) evaluate_and_save();
  }
  return progress.seconds();
}

void report(const OpenRun& run, const TrainOptions& options) {
  if (options.report && run.lock) options.report(run.folder);
}

/// The curves of a run that stopped early are worth having, but the reason that it stopped matters more.
void try_to_report(const OpenRun& run, const TrainOptions& options) {
  try {
    report(run, options);
  } catch (const std::exception&) {
    return;
  }
}

Trainer start_trainer(Given given, const Ranks& ranks) {
  std::optional<SavedModel> init;
  if (given.contains("init")) given.merge(init.emplace(given.at("init")).inherited_settings());
  const RunSettings settings = resolve(given);
  set_thread_count(settings.threads);
  return Trainer::start(settings, init ? &*init : nullptr, ranks);
}

/// A checkpoint from another run, or an edit to config.toml, would otherwise replace that file without a word.
void require_own_checkpoint(const Given& saved, const Path& folder) {
  if (!exists(folder / config_name)) return;
  try {
    resolve_to_resume(saved, read_config(folder / config_name));
  } catch (const InputError& fault) {
    refuse("{} does not match the checkpoint beside it: {}", (folder / config_name).string(), fault.what());
  }
}

void read_saved_run(OpenRun& run, const Given& given, const Ranks& ranks) {
  const Path& folder = run.folder;
  if (exists(folder / metrics_name)) run.history = read_metrics(folder / metrics_name);

  if (!exists(folder / checkpoint_name)) {
    require(run.history.size() <= 1, "cannot resume: {} has lost its {}", folder.string(), checkpoint_name);
    Given values = recorded_values(resolve_to_resume(read_config(folder / config_name), given));
    values.insert(given.begin(), given.end());
    run.trainer.emplace(start_trainer(values, ranks));
    run.history.clear();
    return;
  }

  const SavedModel checkpoint(folder);
  const Index step = checkpoint.step();
  const Given saved = recorded_values(checkpoint.settings());
  require_own_checkpoint(saved, folder);
  const RunSettings settings = resolve_to_resume(saved, given);
  set_thread_count(settings.threads);
  run.trainer.emplace(Trainer::resume(settings, checkpoint, ranks));
  std::erase_if(run.history, [&](const Metrics& metrics) { return metrics["step"] > step; });
  require(!run.history.empty(), "cannot resume: {} has lost its {}; start a new run from it with --init",
          folder.string(), metrics_name);
}

void require_no_run(const Path& folder) {
  require(!holds_run(folder), "{} already holds a run; continue it with --resume, or choose another --out",
          folder.string());
}

/// Writes nothing. Rank 0 locks a folder that holds a run.
void open_run(OpenRun& run, const Given& given, const Ranks& ranks) {
  const RunSettings asked = parse_settings(given);
  require(!asked.resume || !asked.out.empty(), "resume needs --out, the folder of the run to continue");
  run.folder = asked.out;
  if (!asked.out.empty() && holds_run(run.folder)) {
    if (ranks.rank() == 0) run.lock.emplace(run.folder);
    if (!asked.resume) require_no_run(run.folder);
    return read_saved_run(run, given, ranks);
  }
  require(!asked.resume || given.contains("data"), "cannot resume: {} holds no run", asked.out);
  run.trainer.emplace(start_trainer(given, ranks));
}

/// Each rank reads the files of its own node, and `auto` chooses by its own hardware.
void require_same_run(const OpenRun& run, const Ranks& ranks) {
  const RunState& state = run.trainer->state();
  Given values = recorded_values(state.settings);
  for (const char* path : path_keys) values.erase(path);
  values["the data's fingerprint"] = state.data_fingerprint;
  values["the saved step"] = run.history.empty() ? "none" : std::to_string(state.step);
  std::string own;
  for (const auto& [name, value] : values) own += fmt::format("{} is {}\n", name, value);
  const std::string first = ranks.gather(own).front();
  ranks.agree([&] {
    // Each list's last line is its only empty one, so two that differ do so before either ends.
    const auto here = split(own, '\n'), there = split(first, '\n');
    const auto difference = std::ranges::mismatch(here, there);
    if (own != first)
      refuse("this is not rank 0's run: here {}, but there {}", *difference.in1, *difference.in2);
  });
}

void prepare_folder(OpenRun& run) {
  const RunState& state = run.trainer->state();
  if (run.lock) {
    write_metrics(run.folder / metrics_name, run.history);
  } else {
    if (run.folder.empty()) run.folder = create_numbered_folder(state.settings.optimizer.optimizer);
    run.lock.emplace(run.folder);
    require_no_run(run.folder);  // Another process may have come first.
  }
  write_file(run.folder / config_name, format_config(state.settings));
  if (!run.history.empty())
    tell(fmt::format("resuming after step {} of {}", state.step, state.settings.schedule.steps));
}

}  // namespace

RunResult train(const Given& given, const TrainOptions& options) {
  const Ranks& ranks = options.ranks;
  OpenRun run;
  // Rank 0 goes first, since it takes the lock and downloads what is missing.
  ranks.on_first([&] { open_run(run, given, ranks); });
  ranks.agree([&] {
    if (!run.trainer) open_run(run, given, ranks);
  });
  require_same_run(run, ranks);
  const RunSettings& settings = run.trainer->state().settings;
  ranks.connect(settings.device);
  ranks.on_first([&] {
    prepare_folder(run);
    announce(*run.trainer, run.folder, ranks);
  });

  double seconds = 0;
  try {
    seconds = take_steps(run, options);
  } catch (const Error&) {
    try_to_report(run, options);
    throw;
  }
  if (settings.device == Device::cpu) tell("memory peaked at " + format_bytes(peak_memory()));
  report(run, options);
  return {run.folder, settings, run.history, seconds};
}

}  // namespace gyre::lab
