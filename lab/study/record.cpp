#include "lab/study/record.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "lab/support/values.hpp"

// A run's file is a line that says what ran, and then the lines of its metrics.jsonl.

namespace gyre::lab {
namespace {

StudyRun read_run(const Path& file, const std::string& hash) try {
  const std::string text = read_file(file);
  const auto header = nlohmann::json::parse(text.substr(0, text.find('\n')));
  require(header.at("study") == hash, "{} belongs to another registration", file.string());
  return {header.at("settings"), parse_metrics(text, file, 1), header.value("diverged", ""), header.at("isa"),
          header.at("seconds")};
} catch (const nlohmann::json::exception& fault) {
  refuse("{} is no run's file: {}", file.string(), fault.what());
}

void require_settings(Given found, Given registered, const Path& file) {
  for (const auto& entry : merged(found, registered)) {
    const std::string& name = entry.first;
    require(found[name] == registered[name],
            "{} is a run of other settings: {} is '{}', not the registered '{}'", file.string(), name,
            found[name], registered[name]);
  }
}

void require_every_evaluation(const StudyRun& run, const Path& file) {
  const Index steps = std::stoll(run.settings.at("steps")), every = std::stoll(run.settings.at("eval-every"));
  const Index count = run.divergence.empty() ? (steps + every - 1) / every + 1 : std::ssize(run.history);
  for (Index i = 0; i < std::max(count, std::ssize(run.history)); ++i) {
    const Index step = std::min(i * every, steps);
    require(i < std::min(count, std::ssize(run.history)) && run.history[i]["step"] == step,
            "{} is incomplete: it needs one evaluation at step {}", file.string(), step);
  }
}

}  // namespace

double StudyRun::setting(const std::string& name) const {
  if (settings.contains(name)) return parse_number(name, settings.at(name));
  RunSettings unused;
  const std::vector<Setting> table = settings_table(unused);
  const auto row = std::ranges::find(table, name, &Setting::name);
  return parse_number(name, row == table.end() ? "" : row->implied);
}

double StudyRun::at(const Metrics& evaluation, const Quantity& quantity) const {
  const std::vector<std::string_view> words = split(quantity.text, ' ');
  if (words.size() == 1) return evaluation[words[0]];
  const std::string other(words[2]);
  const double factor = is_metric(other) ? evaluation[other] : setting(other);
  return words[1] == "*" ? evaluation[words[0]] * factor : evaluation[words[0]] / factor;
}

double StudyRun::read(const Quantity& quantity) const {
  if (!divergence.empty())
    return quantity.text.ends_with("_nll") || quantity.sign() < 0 ? badness(quantity) * quantity.sign() : NAN;
  std::vector<double> values;
  for (const Metrics& evaluation : history) {
    if (const double value = at(evaluation, quantity); !std::isnan(value)) values.push_back(value);
  }
  if (values.empty()) return NAN;
  if (quantity.reading == Quantity::Reading::peak) return std::ranges::max(values);
  return quantity.reading == Quantity::Reading::growth ? values.back() / values.front() : values.back();
}

Record::Record(const Study& study, Path folder)
    : study_(study), folder_(std::move(folder)), registration_(read_registration(study, folder_)) {
  std::map<Given, std::string> first_names;
  for (const auto& [name, settings] : registration_.variants)
    shared_names_[name] = first_names.emplace(settings, name).first->second;
}

std::string Record::name_of(RunId id) const {
  return fmt::format("{},seed={}", shared_names_.at(id.variant->name), id.seed);
}

Given Record::settings_of(RunId id) const {
  return merged(registration_.variants.at(id.variant->name), {{"seed", std::to_string(id.seed)}});
}

const StudyRun* Record::find(RunId id) const {
  const std::string name = name_of(id);
  if (found_.contains(name)) return &found_.at(name);
  const Path file = file_of(id);
  if (!exists(file)) return nullptr;
  StudyRun run = read_run(file, registration_.hash);
  require_settings(run.settings, settings_of(id), file);
  require_every_evaluation(run, file);
  return &(found_[name] = std::move(run));
}

void Record::save(RunId id, const StudyRun& run) const {
  JsonObject header, settings;
  for (const auto& [name, value] : run.settings) settings.add(name, value);
  header.add("study", registration_.hash).add("isa", run.isa).add("seconds", std::round(10 * run.seconds) / 10);
  if (!run.divergence.empty()) header.add("diverged", run.divergence);
  write_file(file_of(id), header.add("settings", settings).text() + "\n" + format_metrics(run.history));
}

const Variant* Record::selected(const Point& point) const {
  if (point.candidates.size() == 1) return point.candidates.data();
  if (!study_.is_tuned(point)) {
    const Point& leader = *study_.find({study_.arm_of(point).tuned_as})[0];
    const Variant* choice = selected(leader);
    return choice == nullptr ? nullptr : &point.candidates[choice - leader.candidates.data()];
  }
  std::vector<double> values;
  for (const Variant& candidate : point.candidates) {
    const StudyRun* run = find({&candidate, study_.selection_seed});
    if (run == nullptr) return nullptr;
    values.push_back(run->badness(study_.selection));
  }
  return &point.candidates[std::ranges::min_element(values) - values.begin()];
}

std::vector<RunId> Record::runs(const std::function<std::vector<const Variant*>(const Point&)>& choose) const {
  std::vector<RunId> ids;
  std::set<std::string> names;
  const auto add = [&](RunId id) {
    if (names.insert(name_of(id)).second) ids.push_back(id);
  };
  for (const Point& point : study_.points) {
    if (!study_.is_tuned(point)) continue;
    for (const Variant& candidate : point.candidates) add({&candidate, study_.selection_seed});
  }
  for (const Point& point : study_.points) {
    for (const Variant* variant : choose(point)) {
      for (const Index seed : study_.arm_of(point).seeds) add({variant, seed});
    }
  }
  return ids;
}

std::vector<RunId> Record::planned_runs() const {
  return runs([&](const Point& point) {
    const Variant* choice = selected(point);
    return std::vector{choice == nullptr ? point.candidates.data() : choice};
  });
}

std::vector<RunId> Record::missing_runs() const {
  std::vector<RunId> missing = planned_runs();
  std::erase_if(missing, [&](RunId id) { return find(id) != nullptr; });
  return missing;
}

void Record::require_complete() const {
  const std::vector<RunId> missing = missing_runs();
  if (missing.empty()) return;
  refuse("{} is incomplete: {} of {} runs are missing, such as {}; `gyre study run` makes them", study_.name(),
         missing.size(), planned_runs().size(), file_of(missing[0]).string());
}

std::vector<const StudyRun*> Record::scores(const Point& point) const {
  std::vector<const StudyRun*> runs;
  for (const Index seed : study_.arm_of(point).seeds) runs.push_back(find({selected(point), seed}));
  return runs;
}

std::vector<std::vector<const StudyRun*>> Record::trials(const Point& point) const {
  if (!study_.is_tuned(point)) return {scores(point)};
  std::vector<std::vector<const StudyRun*>> tried;
  tried.reserve(point.candidates.size());
  for (const Variant& candidate : point.candidates)
    tried.push_back({find({&candidate, study_.selection_seed})});
  return tried;
}

}  // namespace gyre::lab
