#include "lab/report/report.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.hpp"
#include "lab/report/html.hpp"
#include "lab/report/plot.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/metrics.hpp"
#include "lab/support/terminal.hpp"

namespace gyre::lab {
namespace {

struct Run {
  std::string name;
  const char* colour;
  Given settings;
  std::vector<Metrics> history;

  std::string setting(const std::string& key) const { return settings.contains(key) ? settings.at(key) : "–"; }
};

/// A metric with a plot of its own, and perhaps a second one that is dashed beside it.
struct Panel {
  const char* title;
  const char* caption;
  const char* solid;
  const char* dashed = "";
  bool may_use_log_scale = false;
};

constexpr std::array<Panel, 12> panels{{
    {"Loss", "Nats per token or image: validation, and the mean training loss (dashed).", "val_nll",
     "train_nll"},
    {"Accuracy", "Share of validation images whose class is right.", "val_accuracy"},
    {"Probe", "Share of validation lines whose answer is right. Chance is 0.125.", "probe_accuracy"},
    {"Attention logits", "The largest one seen, and the bound that holds for every input (dashed).",
     "attn_logit_max", "attn_logit_bound", true},
    {"Singular values", "Over the hidden matrices: the largest, and the smallest (dashed).", "spectral_max",
     "spectral_min"},
    {"Rank", "Mean over the hidden matrices: stable rank, and effective rank (dashed).", "stable_rank",
     "effective_rank"},
    {"Update size", "RMS of a step's change to the hidden matrices, over its rate.", "update_rms"},
    {"Update shape", "Spread of that change's row norms, and the angle that it turns a matrix (dashed).",
     "update_row_spread", "update_angle", true},
    {"Decay", "Share of the entries that the mask lets decay.", "decayed_share"},
    {"Attention entropy", "Mean over heads and positions, in nats.", "attn_entropy"},
    {"Expert load", "Tokens over an even share: the busiest expert, and the idlest (dashed).",
     "expert_load_max", "expert_load_min"},
    {"Output logits", "The largest one seen, and its bound (dashed).", "output_logit_max", "output_logit_bound",
     true},
}};

std::string label(const Run& run) {
  return fmt::format(R"(<span><span class="swatch" style="background:{}"></span>{}</span>)", run.colour,
                     escaped(run.name));
}

std::string figure_of(double value, const char* format = "{:.4g}") {
  return std::isfinite(value) ? fmt::format(fmt::runtime(format), value) : "–";
}

std::vector<Run> read_runs(const std::vector<Path>& folders) {
  std::vector<Run> runs;
  std::set<std::string> names;
  for (const Path& folder : folders) {
    require(exists(folder / metrics_name), "{} is no run's folder: it has no {}", folder.string(),
            metrics_name);
    runs.push_back({canonical(folder).filename(), colour_of(runs.size()), read_config(folder / config_name),
                    read_metrics(folder / metrics_name)});
    require(!runs.back().history.empty(), "{} has no evaluation yet", folder.string());
    names.insert(runs.back().name);
  }
  for (std::size_t i = 0; names.size() < runs.size() && i < runs.size(); ++i) runs[i].name = folders[i];
  return runs;
}

bool any_has(const std::vector<Run>& runs, const char* metric) {
  return std::ranges::any_of(runs, [&](const Run& run) { return std::isfinite(run.history.back()[metric]); });
}

std::string results(const std::vector<Run>& runs) {
  Table table{{"Run", "Optimizer", "Step"}};
  for (const Run& run : runs) {
    table.push_back({label(run), escaped(run.setting("optimizer")),
                     fmt::format("{} of {}", run.history.back()["step"], escaped(run.setting("steps")))});
  }
  const auto add_column = [&](const char* title, const char* metric, const char* format) {
    if (!any_has(runs, metric)) return;
    table[0].emplace_back(title);
    for (std::size_t i = 0; i < runs.size(); ++i)
      table[i + 1].push_back(figure_of(runs[i].history.back()[metric], format));
  };
  add_column("Validation NLL", "val_nll", "<b>{:.4f}</b>");
  add_column("Training NLL", "train_nll", "{:.4f}");
  add_column("Accuracy", "val_accuracy", "{:.4f}");
  add_column("Probe", "probe_accuracy", "{:.2f}");
  add_column("Attention logit", "attn_logit_max", "{:.1f}");
  add_column("Its bound", "attn_logit_bound", "{:.1f}");
  add_column("Spectral norm", "spectral_max", "{:.2f}");
  add_column("Stable rank", "stable_rank", "{:.1f}");
  return "<h2>At the last evaluation</h2>\n<div class=\"card\">" + html_table(table) + "</div>\n";
}

/// The scale is logarithmic if it may be, and a curve would otherwise end flat on the axis.
Plot plot_of(const std::vector<Run>& runs, const Panel& panel) {
  Plot plot;
  double highest = 0, lowest_end = INFINITY;
  for (const bool dashed : {true, false}) {
    for (const Run& run : runs) {
      Curve curve{run.colour, dashed ? Curve::Style::dashed : Curve::Style::solid};
      for (const Metrics& metrics : run.history) {
        const double value = metrics[dashed ? panel.dashed : panel.solid];
        if (!std::isfinite(value)) continue;
        curve.points.emplace_back(metrics["step"], value);
        highest = std::max(highest, value);
      }
      if (curve.points.empty()) continue;
      lowest_end = std::min(lowest_end, curve.points.back().second);
      plot.curves.push_back(std::move(curve));
    }
  }
  plot.is_logarithmic = panel.may_use_log_scale && highest > 20 * lowest_end;
  return plot;
}

std::string plots(const std::vector<Run>& runs) {
  std::string legend, html;
  for (const Run& run : runs) legend += label(run);
  for (const Panel& panel : panels) {
    if (!any_has(runs, panel.solid)) continue;
    const std::optional<std::string> svg = draw({plot_of(runs, panel)}, Picture::svg);
    if (!svg) continue;
    html += fmt::format("<figure><h3>{}</h3><p>{}</p><div class=\"legend\">{}</div>\n{}</figure>\n",
                        panel.title, panel.caption, legend, *svg);
  }
  if (html.empty()) html = gnuplot_advice;
  return "<h2>Curves</h2>\n<div class=\"plots\">\n" + html + "</div>\n";
}

std::string settings(const std::vector<Run>& runs) {
  Table differing{{"Setting"}}, shared{{"Setting", "Value"}};
  for (const Run& run : runs) differing[0].push_back(label(run));
  RunSettings unused;
  for (const Setting& setting : settings_table(unused)) {
    std::vector<std::string> row{setting.name};
    for (const Run& run : runs) row.push_back(escaped(run.setting(setting.name)));
    if (std::count(row.begin() + 1, row.end(), row[1]) < std::ssize(runs)) {
      differing.push_back(row);
    } else if (runs[0].settings.contains(setting.name)) {
      shared.push_back({row[0], row[1]});
    }
  }
  std::string html = "<h2>Settings</h2>\n";
  if (differing.size() > 1) html += "<div class=\"card\">" + html_table(differing) + "</div>\n";
  return html + fmt::format("<details><summary>{}</summary>{}</details>\n",
                            runs.size() > 1 ? "The same in every run" : label(runs[0]), html_table(shared));
}

std::string evaluations(const std::vector<Run>& runs) {
  std::string html = "<h2>Every evaluation</h2>\n";
  for (const Run& run : runs) {
    const NamedNumbers& columns = run.history.back().values;
    Table table(1);
    for (const auto& column : columns) table[0].push_back(escaped(column.first));
    for (const Metrics& metrics : run.history) {
      auto& row = table.emplace_back();
      for (const auto& column : columns) {
        row.push_back(figure_of(metrics[column.first], column.first == "step" ? "{}" : "{:.5g}"));
      }
    }
    html += fmt::format("<details><summary>{}</summary>{}</details>\n", label(run), html_table(table));
  }
  return html;
}

}  // namespace

void write_report(const std::vector<Path>& folders, const Path& page) {
  const std::vector<Run> runs = read_runs(folders);
  const std::string title = runs.size() > 2    ? fmt::format("{} runs", runs.size())
                            : runs.size() == 2 ? runs[0].name + " and " + runs[1].name
                                               : runs.at(0).name;
  write_file(page, html_page("Gyre training report", title,
                             results(runs) + plots(runs) + settings(runs) + evaluations(runs)));
}

void write_run_report(const Path& folder) { write_report({folder}, folder / report_name); }

}  // namespace gyre::lab
