#include "lab/study/job.hpp"

#include <chrono>

#include "core/error.hpp"
#include "kernels/backend.hpp"
#include "lab/report/report.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/train.hpp"
#include "lab/support/deferred_stop.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

/// Counts a run's seconds over all its starts, through a file. A kill loses the last few.
class Stopwatch {
 public:
  explicit Stopwatch(Path file)
      : file_(std::move(file)),
        earlier_(exists(file_) ? parse_number(file_.string(), read_file(file_)) : 0),
        saved_(earlier_) {}

  double seconds() const { return earlier_ + std::chrono::duration<double>(Clock::now() - start_).count(); }

  void save_if_due() {
    constexpr double interval = 5;
    if (seconds() < saved_ + interval && !DeferredStop::is_requested()) return;
    saved_ = seconds();
    write_file(file_, fmt::format("{}", saved_));
  }

 private:
  using Clock = std::chrono::steady_clock;

  Path file_;
  double earlier_, saved_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

void make_run(const Record& record, RunId id, const JobOptions& options, FunctionRef<void(Index)> watch) {
  const Path folder = record.folder() / work_name / record.name_of(id);
  Stopwatch stopwatch(folder / "seconds");
  StudyRun run{record.settings_of(id)};
  const Given given =
      merged(settings_to_train(record.study(), run.settings), {{"out", folder},
                                                               {"resume", "true"},
                                                               {"device", options.device},
                                                               {"threads", std::to_string(options.threads)}});
  const auto at_step = [&](Index step) {
    stopwatch.save_if_due();
    watch(step);
  };
  try {
    run.history =
        train(given, {.report = options.keeps_folder ? write_run_report : nullptr, .watch = at_step}).history;
  } catch (const Diverged& fault) {
    run.divergence = fault.what();
    if (exists(folder / metrics_name)) run.history = read_metrics(folder / metrics_name);
  }
  run.isa = kernels::on(parse_device(options.device)).name;
  run.seconds = stopwatch.seconds();
  record.save(id, run);
  if (!options.keeps_folder) remove_all(folder);
}

}  // namespace gyre::lab
