#include "lab/run/train.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "kernels/backend.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/diagnostics.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/trainer.hpp"
#include "lab/support/deferred_stop.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"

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

void announce(const Trainer& trainer, const RunFolder& folder) {
  const RunSettings& settings = trainer.state().settings;
  tell(fmt::format("{}: {}, {} parameters, {} on {}, {} thread{}", folder.path().string(),
                   settings.optimizer.optimizer, format_count(std::llround(parameter_count(settings.sizes()))),
                   name_of(settings.precision), kernels::on(settings.device).name, thread_count(),
                   thread_count() == 1 ? "" : "s"));
  tell(trainer.task().summary());
  const Path source = settings.data.source, beside = is_directory(source) ? source : source.parent_path();
  if (settings.data.tokenizer == Tokenizer::ids && settings.data.id_count == DataSettings().id_count &&
      exists(beside / "meta.pkl"))
    tell("meta.pkl is not read, so the model has GPT-2's ids; give that file's vocab_size as --vocabulary");
  tell(fmt::format("expected to need about {} of {}memory", format_bytes(trainer.task().memory_estimate()),
                   settings.device == Device::cuda ? "GPU " : ""));
}

/// Takes the remaining steps, and returns the seconds that they took.
double take_steps(Trainer& trainer, const RunFolder& folder) {
  const RunState& state = trainer.state();
  const RunSettings& settings = state.settings;
  const DeferredStop deferred;
  Progress progress(state.step, settings.schedule.steps, settings.batch * settings.positions(),
                    settings.has_images() ? "images" : "tokens");
  const auto evaluate_and_save = [&] {
    const Metrics metrics = trainer.evaluate();
    append_metrics(folder / metrics_name, metrics);
    progress.note(summary_line(metrics));
    require_logits_within_bounds(metrics, settings.precision);
    trainer.save(folder / checkpoint_name);
  };

  if (!exists(folder / checkpoint_name)) evaluate_and_save();
  while (state.step < settings.schedule.steps) {
    if (DeferredStop::is_requested()) {
      trainer.save(folder / checkpoint_name);
      throw Error(fmt::format("stopped after step {}; continue with: gyre train --out {} --resume", state.step,
                              folder.path().string()));
    }
    const double loss = trainer.step(std::min({trainer.steps_at_once(), settings.schedule.steps - state.step,
                                               settings.eval_every - state.step % settings.eval_every}));
    progress.advance(state.step, fmt::format("loss {:.3f}", loss));
    if (state.step % settings.eval_every == 0 || state.step == settings.schedule.steps) evaluate_and_save();
  }
  return progress.seconds();
}

/// The curves of a run that stopped early are worth having, but the reason that it stopped matters more.
void try_to_report(const RunFolder& folder, const TrainOptions& options) {
  try {
    if (options.report) options.report(folder.path());
  } catch (const std::exception&) {
    return;
  }
}

RunResult finish(Trainer& trainer, const RunFolder& folder, const TrainOptions& options) {
  announce(trainer, folder);
  double seconds = 0;
  try {
    seconds = take_steps(trainer, folder);
  } catch (const Error&) {
    try_to_report(folder, options);
    throw;
  }
  if (trainer.state().settings.device == Device::cpu) tell("memory peaked at " + format_bytes(peak_memory()));
  if (options.report) options.report(folder.path());
  return {folder.path(), trainer.state().settings, read_metrics(folder / metrics_name), seconds};
}

Trainer start_trainer(Given given) {
  std::optional<SavedModel> init;
  if (given.contains("init")) given.merge(init.emplace(given.at("init")).inherited_settings());
  const RunSettings settings = resolve(given);
  set_thread_count(settings.threads);
  return Trainer::start(settings, init ? &*init : nullptr);
}

/// A checkpoint from another run, or an edit to config.toml, would otherwise replace that file without a word.
void require_own_checkpoint(const Given& saved, const RunFolder& folder) {
  if (!exists(folder / config_name)) return;
  try {
    resolve_to_resume(saved, read_config(folder / config_name));
  } catch (const InputError& fault) {
    refuse("{} does not match the checkpoint beside it: {}", (folder / config_name).string(), fault.what());
  }
}

RunResult resume_run(const Given& given, const RunFolder& folder, const TrainOptions& options) {
  std::vector<Metrics> history;
  if (exists(folder / metrics_name)) history = read_metrics(folder / metrics_name);

  if (!exists(folder / checkpoint_name)) {
    require(history.size() <= 1, "cannot resume: {} has lost its {}", folder.path().string(), checkpoint_name);
    const RunSettings settings = resolve_to_resume(read_config(folder / config_name), given);
    Given values = recorded_values(settings);
    values.insert(given.begin(), given.end());
    Trainer trainer = start_trainer(values);
    write_metrics(folder / metrics_name, {});
    return finish(trainer, folder, options);
  }

  const SavedModel checkpoint(folder.path());
  const Index step = checkpoint.state().step;
  const Given saved = recorded_values(checkpoint.state().settings);
  require_own_checkpoint(saved, folder);
  const RunSettings settings = resolve_to_resume(saved, given);
  set_thread_count(settings.threads);
  Trainer trainer = Trainer::resume(settings, checkpoint);
  std::erase_if(history, [&](const Metrics& metrics) { return metrics["step"] > step; });
  require(!history.empty(), "cannot resume: {} has lost its {}; start a new run from it with --init",
          folder.path().string(), metrics_name);
  write_metrics(folder / metrics_name, history);
  write_file(folder / config_name, format_config(settings));
  tell(fmt::format("resuming after step {} of {}", step, settings.schedule.steps));
  return finish(trainer, folder, options);
}

void require_no_run(const Path& folder) {
  require(!holds_run(folder), "{} already holds a run; continue it with --resume, or choose another --out",
          folder.string());
}

}  // namespace

RunResult train(const Given& given, const TrainOptions& options) {
  const RunSettings asked = parse_settings(given);
  require(!asked.resume || !asked.out.empty(), "resume needs --out, the folder of the run to continue");
  if (!asked.out.empty() && holds_run(asked.out)) {
    const RunFolder folder(asked.out);
    if (!asked.resume) require_no_run(folder.path());
    return resume_run(given, folder, options);
  }
  require(!asked.resume || given.contains("data"), "cannot resume: {} holds no run", asked.out);

  Trainer trainer = start_trainer(given);
  const RunSettings& settings = trainer.state().settings;
  const RunFolder folder(asked.out.empty() ? create_numbered_folder(settings.optimizer.optimizer)
                                           : Path(asked.out));
  require_no_run(folder.path());  // Another process may have come first.
  write_file(folder / config_name, format_config(settings));
  return finish(trainer, folder, options);
}

}  // namespace gyre::lab
