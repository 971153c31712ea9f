#include "lab/study/verdict.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "lab/study/measures.hpp"

namespace gyre::lab {
namespace {

struct Column {
  const char *title, *key, *format;
  Quantity quantity;
};

std::vector<Column> columns() {
  return {{"val NLL", "val_nll", "{:.4f}", {"val_nll"}},
          {"accuracy", "val_accuracy", "{:.4f}", {"val_accuracy"}},
          {"probe", "probe_accuracy", "{:.2f}", {"probe_accuracy"}},
          {"peak logit", "peak_logit", "{:.1f}", {"attn_logit_max", Quantity::Reading::peak}},
          {"its bound", "peak_logit_bound", "{:.1f}", {"attn_logit_bound", Quantity::Reading::peak}},
          {"norm", "spectral_max", "{:.2f}", {"spectral_max"}},
          {"stable rank", "stable_rank", "{:.1f}", {"stable_rank"}}};
}

std::string tuned_values(const Variant& variant) {
  std::vector<std::string> values;
  for (const auto& [name, value] : variant.tuned) values.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}", fmt::join(values, " "));
}

JsonObject with_estimate(JsonObject object, const Estimate& estimate) {
  return object.add("figure", estimate.value).add("low", estimate.low).add("high", estimate.high);
}

}  // namespace

Verdict::Verdict(const Record& record) : record_(record), study_(record.study()) {
  record.require_complete();
  for (const Measure& measure : study_.measures) estimates_[measure.name] = estimate(record, measure);
}

std::string Verdict::figure(const std::string& measure) const {
  const Measure::Kind kind = std::ranges::find(study_.measures, measure, &Measure::name)->kind;
  const auto [value, low, high] = estimates_.at(measure);
  const bool is_signed = kind == Measure::Kind::paired || kind == Measure::Kind::drift;
  const double size = std::fmax(std::abs(value), high - low);
  const int decimals = size >= 100 ? 0 : size >= 10 ? 1 : size >= 2 ? 2 : size >= 0.3 ? 3 : 4;
  const auto format = [&](double number) {
    return is_signed ? fmt::format("{:+.{}f}", number, decimals) : fmt::format("{:.{}f}", number, decimals);
  };
  if (std::isnan(value)) return "unknown";
  if (std::isfinite(low)) return fmt::format("{} [{}, {}]", format(value), format(low), format(high));
  return is_signed ? format(value) : fmt::format("{:.7g}", value);
}

std::vector<std::string> Verdict::figures(const Claim& claim) const {
  std::vector<std::string> names{claim.figure};
  for (const PassLine& line : claim.lines) {
    for (const std::string& name : line.measures()) {
      if (!std::ranges::contains(names, name)) names.push_back(name);
    }
  }
  for (std::string& name : names) name += " = " + figure(name);
  return names;
}

std::string Verdict::provenance() const {
  const std::vector<RunId> runs = record_.planned_runs();
  std::set<std::string> machines;
  Index diverged = 0;
  for (const RunId id : runs) {
    const StudyRun& run = *record_.find(id);
    machines.insert(run.settings.at("precision") + " on " + run.isa);
    diverged += run.divergence.empty() ? 0 : 1;
  }
  const Registration& registration = record_.registration();
  return fmt::format("Registered {} as {:.12}. {} runs, in {}; {} diverged.{}", registration.date,
                     registration.hash, runs.size(), fmt::join(machines, " and "), diverged,
                     study_.is_post_hoc ? " This study is post hoc, and gets no verdict." : "");
}

Table Verdict::arms() const {
  Table table{{"arm"}};
  for (const Point& point : study_.points) table.push_back({point.name});
  const auto add_column = [&](const char* title, const auto& cell_of) {
    std::vector<std::string> cells{title};
    for (const Point& point : study_.points) cells.push_back(cell_of(point));
    if (std::ranges::count(cells, "") == std::ssize(study_.points)) return;
    for (std::size_t row = 0; row < table.size(); ++row) table[row].push_back(cells[row]);
  };
  add_column("selected", [&](const Point& point) { return tuned_values(*record_.selected(point)); });
  add_column("seeds", [&](const Point& point) { return std::to_string(study_.arm_of(point).seeds.size()); });
  for (const Column& column : columns()) {
    add_column(column.title, [&](const Point& point) -> std::string {
      const double mean = mean_of(read_each(record_.scores(point), column.quantity));
      if (std::isfinite(mean)) return fmt::format(fmt::runtime(column.format), mean);
      return column.quantity.text == "val_nll" ? "diverged" : "";
    });
  }
  return table;
}

Table Verdict::measures() const {
  Table table{{"measure", "figure [95% interval]"}};
  for (const Measure& measure : study_.measures) table.push_back({measure.name, figure(measure.name)});
  return table;
}

std::string Verdict::text() const {
  std::string text = fmt::format("{}\n{}\n\n{}", study_.heading(), provenance(), format_table(arms()));
  if (!study_.measures.empty()) text += "\n" + format_table(measures());
  for (const Claim& claim : study_.claims) {
    const auto lines = claim.lines | std::views::transform(&PassLine::text) | std::ranges::to<std::vector>();
    text +=
        fmt::format("\n{}: {}\n  claim   {}\n  lines   {}\n  figure  {}\n", claim.name, of(claim), claim.says,
                    fmt::join(lines, "\n          else "), fmt::join(figures(claim), "\n          "));
  }
  return text +
         fmt::format("\nWhat it cannot show:\n{}{}", study_.limits, study_.limits.ends_with('\n') ? "" : "\n");
}

JsonObject Verdict::json() const {
  std::vector<JsonObject> claims, measures, arms;
  for (const Claim& claim : study_.claims) {
    claims.push_back(with_estimate(JsonObject().add("name", claim.name), estimates_.at(claim.figure))
                         .add("printed", figure(claim.figure))
                         .add("verdict", of(claim))
                         .add("says", claim.says));
  }
  for (const auto& [name, estimate] : estimates_)
    measures.push_back(with_estimate(JsonObject().add("name", name), estimate));
  for (const Point& point : study_.points) {
    JsonObject& arm =
        arms.emplace_back().add("name", point.name).add("selected", record_.selected(point)->name);
    for (const Column& column : columns()) {
      const double mean = mean_of(read_each(record_.scores(point), column.quantity));
      if (!std::isnan(mean)) arm.add(column.key, mean);
    }
  }
  return JsonObject()
      .add("study", study_.name())
      .add("hash", record_.registration().hash)
      .add("post_hoc", study_.is_post_hoc)
      .add("claims", claims)
      .add("measures", measures)
      .add("arms", arms);
}

}  // namespace gyre::lab
