#include "lab/study/runner.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/error.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/trainer.hpp"
#include "lab/study/job.hpp"
#include "lab/study/pace.hpp"
#include "lab/support/deferred_stop.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/workers.hpp"

namespace gyre::lab {
namespace {

/// A job is a position in the list of every run that some selection could ask for. That list depends on no
/// result, so shards that never hear of each other deal it in the same way.
class Runner {
 public:
  Runner(const Record& record, const RunnerOptions& options) : record_(record), options_(options) {
    std::map<std::pair<bool, std::string>, RunId> in_order;
    for (const RunId id : record.runs(all_candidates))
      in_order[{id.seed != record.study().selection_seed, record.name_of(id)}] = id;
    for (const auto& [key, id] : in_order) {
      job_of_[key.second] = jobs_.size();
      jobs_.push_back(id);
    }
  }

  Index run() {
    if (!has_next()) return 0;
    std::optional<RunFolder> lock;
    if (options_.shards == 1) lock.emplace(record_.folder());
    require_registered_data(record_.study(), record_.registration());
    create_folder(record_.folder() / runs_name);
    const Index left = std::ssize(missing(record_.planned_runs()));
    const int count = static_cast<int>(std::clamp<Index>(left, 1, options_.jobs));
    const JobOptions each{options_.device, std::max(options_.threads / count, 1), options_.keeps_folders};
    tell(fmt::format("{}: {} runs to go, {} at a time", record_.study().name(), left, count));

    Workers workers(count, [&](std::size_t job, auto report) { make_run(record_, jobs_[job], each, report); });
    const DeferredStop deferred;
    Index steps = 0;
    for (const auto& size : unstarted_steps_) steps += size.second;
    Progress progress(0, steps, 1, "steps");
    while (!running_.empty() || has_next()) {
      while (workers.has_idle() && has_next()) workers.start(take_next(progress.seconds()));
      const std::vector<Workers::News> all_news = workers.wait(1000);
      if (DeferredStop::is_requested()) throw Error("stopped; the same command continues");
      for (const Workers::News& news : all_news) {
        if (news.progress) {
          advance(news.job, *news.progress, progress.seconds());
        } else {
          progress.note(close(news, progress.seconds()));
        }
      }
      if (const double seconds = seconds_left(count); !std::isnan(seconds)) {
        progress.expect(seconds);
        progress.advance(steps_done_, fmt::format("{} of {} runs", made_, std::max(left, made_)));
      }
    }
    std::error_code not_empty;
    if (lock) remove(record_.folder() / work_name, not_empty);
    return made_;
  }

 private:
  /// What a job has last reported, and when.
  struct Running {
    double time;
    Index step = 0;
    /// The seconds that it took to its first report, which would distort the pace of a few steps.
    std::optional<double> setup;
  };

  static std::vector<const Variant*> all_candidates(const Point& point) {
    std::vector<const Variant*> all;
    all.reserve(point.candidates.size());
    for (const Variant& candidate : point.candidates) all.push_back(&candidate);
    return all;
  }

  Index steps_of(std::size_t job) const {
    return std::stoll(record_.registration().variants.at(jobs_[job].variant->name).at("steps"));
  }

  double flops_of(std::size_t job) {
    const auto [entry, is_new] = flops_.try_emplace(jobs_[job].variant);
    if (is_new)
      entry->second =
          flops_per_step(parse_settings(settings_to_train(record_.study(), record_.settings_of(jobs_[job]))));
    return entry->second;
  }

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

  /// Queues the runs whose selection is known.
  void plan() {
    std::vector<std::size_t> ready = missing(record_.runs([&](const Point& point) {
      std::vector<const Variant*> chosen{record_.selected(point)};
      std::erase(chosen, nullptr);
      return chosen;
    }));
    // The largest go first: they decide the time left, and small ones fill the cores evenly at the end.
    std::ranges::stable_sort(ready, std::greater(), [&](std::size_t job) { return flops_of(job); });
    queue_.assign(ready.begin(), ready.end());
    unstarted_steps_.clear();
    for (const std::size_t job : missing(record_.planned_runs()))
      unstarted_steps_[flops_of(job)] += steps_of(job);
  }

  /// A plan goes through the whole study, so a new one waits until the queue is empty and a run has ended.
  bool has_next() {
    if (queue_.empty() && std::exchange(made_at_last_plan_, made_) != made_) plan();
    return !queue_.empty();
  }

  std::size_t take_next(double now) {
    const std::size_t job = queue_.front();
    queue_.pop_front();
    unstarted_steps_[flops_of(job)] -= steps_of(job);
    running_[job] = {now};
    return job;
  }

  void advance(std::size_t job, Index step, double now) {
    Running& last = running_.at(job);
    if (last.setup) pace_.record(flops_of(job), step - last.step, now - last.time);
    steps_done_ += step - last.step;
    last = {now, step, last.setup.value_or(now - last.time)};
  }

  double seconds_left(int workers) {
    double all = 0, longest = 0;
    for (const auto& [flops, steps] : unstarted_steps_) all += steps * pace_.seconds_for(flops);
    for (const auto& [job, last] : running_) {
      const double rest = (steps_of(job) - last.step) * pace_.seconds_for(flops_of(job));
      all += rest;
      longest = std::max(longest, rest);
    }
    return std::max(all / workers, longest);
  }

  /// Returns a line about the run.
  std::string close(const Workers::News& ended, double now) {
    const std::string name = record_.name_of(jobs_[ended.job]);
    require(!ended.is_refusal, "{}: {}", name, ended.fault);
    if (!ended.fault.empty()) throw Error(fmt::format("{}: {}", name, ended.fault));
    const StudyRun& run = *record_.find(jobs_[ended.job]);
    const Running last = running_.extract(ended.job).mapped();
    const Index rest = steps_of(ended.job) - last.step;
    if (last.setup && run.divergence.empty())
      pace_.record(flops_of(ended.job), rest, now - last.time + *last.setup);
    steps_done_ += rest;
    ++made_;
    return fmt::format("{}  {}  {}", name,
                       run.divergence.empty() ? fmt::format("val {:.4f}", run.read({})) : "diverged",
                       format_duration(run.seconds));
  }

  const Record& record_;
  const RunnerOptions& options_;
  std::vector<RunId> jobs_;
  std::map<std::string, std::size_t> job_of_;
  std::map<const Variant*, double> flops_;

  std::deque<std::size_t> queue_;
  std::map<std::size_t, Running> running_;
  /// By a step's FLOPs.
  std::map<double, Index> unstarted_steps_;
  Pace pace_;
  Index made_ = 0, made_at_last_plan_ = -1, steps_done_ = 0;
};

}  // namespace

Index run_study(const Record& record, const RunnerOptions& options) { return Runner(record, options).run(); }

}  // namespace gyre::lab
