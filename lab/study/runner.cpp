#include "lab/study/runner.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "kernels/backend.hpp"
#include "lab/report/report.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/train.hpp"
#include "lab/run/trainer.hpp"
#include "lab/study/pace.hpp"
#include "lab/support/deferred_stop.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/workers.hpp"

namespace gyre::lab {
namespace {

/// A job is a position in the list of every run that some selection could ask for. That list depends on no
/// result, so shards that never hear of each other deal it in the same way.
class Runner {
 public:
  Runner(const Record& record, const RunnerOptions& options)
      : record_(record), options_(options), jobs_(record.runs(all_candidates)) {
    std::ranges::sort(jobs_, {}, [&](RunId id) {
      return std::pair(id.seed != record.study().selection_seed, record.name_of(id));
    });
    for (std::size_t job = 0; job < jobs_.size(); ++job) job_of_[record.name_of(jobs_[job])] = job;
  }

  Index run() {
    const Index left = std::ssize(missing(record_.planned_runs()));
    if (ready().empty()) return 0;
    std::optional<RunFolder> lock;
    if (options_.shards == 1) lock.emplace(record_.folder());
    require_registered_data(record_.study(), record_.registration());
    create_folder(record_.folder() / runs_name);
    const int count = static_cast<int>(std::clamp<Index>(left, 1, options_.jobs));
    const int threads = std::max(options_.threads / count, 1);
    tell(fmt::format("{}: {} runs to go, {} at a time", record_.study().name(), left, count));

    Workers workers(count, [&](std::size_t job) { make(job, threads); });
    const DeferredStop deferred;
    Progress progress(0, planned_steps(), 1, "steps");
    for (std::vector<std::size_t> queue = ready(); !queue.empty() || !running_.empty();) {
      for (; !queue.empty() && workers.has_idle(); queue.erase(queue.begin())) {
        workers.start(queue.front());
        running_.insert(queue.front());
      }
      const std::vector<Workers::Ended> all_ended = workers.wait(1000);
      if (DeferredStop::is_requested()) throw Error("stopped; the same command continues");
      for (const Workers::Ended& ended : all_ended) {
        progress.note(close(ended));
        queue = ready();
        if (const double seconds = seconds_left(count); !std::isnan(seconds)) progress.expect(seconds);
      }
      progress.advance(steps_so_far(), fmt::format("{} of {} runs", made_, std::max(left, made_)));
    }
    std::error_code not_empty;
    if (lock) remove(record_.folder() / work_name, not_empty);
    return made_;
  }

 private:
  static std::vector<const Variant*> all_candidates(const Point& point) {
    std::vector<const Variant*> all;
    all.reserve(point.candidates.size());
    for (const Variant& candidate : point.candidates) all.push_back(&candidate);
    return all;
  }

  Path folder_of(std::size_t job) const { return record_.folder() / work_name / record_.name_of(jobs_[job]); }
  Index steps_of(std::size_t job) const { return std::stoll(record_.settings_of(jobs_[job]).at("steps")); }

  /// Those of the runs that are this shard's, and have neither ended nor started.
  std::vector<std::size_t> missing(const std::vector<RunId>& runs) const {
    std::vector<std::size_t> jobs;
    for (const RunId id : runs) {
      const std::size_t job = job_of_.at(record_.name_of(id));
      const bool is_ours = static_cast<Index>(job) % options_.shards == options_.shard - 1;
      if (is_ours && !running_.contains(job) && record_.find(id) == nullptr) jobs.push_back(job);
    }
    return jobs;
  }

  std::vector<std::size_t> ready() const {
    return missing(record_.runs([&](const Point& point) {
      std::vector<const Variant*> chosen{record_.selected(point)};
      std::erase(chosen, nullptr);
      return chosen;
    }));
  }

  Index planned_steps() const {
    Index steps = 0;
    for (const std::size_t job : missing(record_.planned_runs())) steps += steps_of(job);
    return steps;
  }

  std::vector<Metrics> history_of(std::size_t job) const try {
    return read_metrics(folder_of(job) / metrics_name);
  } catch (const InputError&) {
    return {};  // The folder is not there yet, or no longer.
  }

  /// As of a running job's last evaluation.
  Index steps_taken(std::size_t job) const {
    const std::vector<Metrics> history = history_of(job);
    return history.empty() ? 0 : std::llround(history.back()["step"]);
  }

  Index steps_so_far() const {
    Index steps = steps_ended_;
    for (const std::size_t job : running_) steps += steps_taken(job);
    return steps;
  }

  double flops_of(std::size_t job) {
    const auto [entry, is_new] = flops_.try_emplace(jobs_[job].variant);
    if (is_new)
      entry->second =
          flops_per_step(parse_settings(settings_to_train(record_.study(), record_.settings_of(jobs_[job]))));
    return entry->second;
  }

  double seconds_left(int workers) {
    double seconds = 0;
    for (const std::size_t job : missing(record_.planned_runs()))
      seconds += steps_of(job) * pace_.seconds_for(flops_of(job));
    for (const std::size_t job : running_)
      seconds += (steps_of(job) - steps_taken(job)) * pace_.seconds_for(flops_of(job));
    return seconds / workers;
  }

  /// In a worker.
  void make(std::size_t job, int threads) const {
    const auto start = std::chrono::steady_clock::now();
    StudyRun run{record_.settings_of(jobs_[job])};
    try {
      train(merged(settings_to_train(record_.study(), run.settings), {{"out", folder_of(job)},
                                                                      {"resume", "true"},
                                                                      {"device", options_.device},
                                                                      {"threads", std::to_string(threads)}}),
            {.report = options_.keeps_folders ? write_run_report : nullptr});
    } catch (const Diverged& fault) {
      run.divergence = fault.what();
    }
    run.history = history_of(job);
    run.isa = kernels::on(parse_device(options_.device)).name;
    run.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    record_.save(jobs_[job], run);
    if (!options_.keeps_folders) remove_all(folder_of(job));
  }

  /// Returns a line about the run.
  std::string close(const Workers::Ended& ended) {
    const std::string name = record_.name_of(jobs_[ended.job]);
    require(!ended.is_refusal, "{}: {}", name, ended.fault);
    if (!ended.fault.empty()) throw Error(fmt::format("{}: {}", name, ended.fault));
    const StudyRun& run = *record_.find(jobs_[ended.job]);
    running_.erase(ended.job);
    steps_ended_ += steps_of(ended.job);
    ++made_;
    if (run.divergence.empty()) pace_.record(flops_of(ended.job), run.seconds / steps_of(ended.job));
    return fmt::format("{}  {}  {}", name,
                       run.divergence.empty() ? fmt::format("val {:.4f}", run.read({})) : "diverged",
                       format_duration(run.seconds));
  }

  const Record& record_;
  const RunnerOptions& options_;
  std::vector<RunId> jobs_;
  std::map<std::string, std::size_t> job_of_;
  std::set<std::size_t> running_;
  std::map<const Variant*, double> flops_;
  Pace pace_;
  Index made_ = 0, steps_ended_ = 0;
};

}  // namespace

Index run_study(const Record& record, const RunnerOptions& options) { return Runner(record, options).run(); }

}  // namespace gyre::lab
