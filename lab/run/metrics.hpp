#pragma once

#include <map>

#include "core/file.hpp"
#include "lab/support/json.hpp"

namespace gyre::lab {

/// One evaluation: a line of metrics.jsonl.
struct Metrics {
  NamedNumbers values;

  /// NaN if there is no such value.
  double operator[](std::string_view name) const;
  JsonObject json() const;
};

/// Whether some kind of run has a metric of that name.
bool is_metric(std::string_view name);
/// Whether a run that is given these settings can have that metric. The model of an `init` may be of either
/// kind.
bool can_have_metric(const std::map<std::string, std::string>& settings, std::string_view name);

/// Leaves out a last line that a kill cut short, and refuses any other line that is no evaluation.
std::vector<Metrics> parse_metrics(std::string_view text, const Path& source, std::size_t header_lines = 0);
std::vector<Metrics> read_metrics(const Path& path);

std::string format_metrics(const std::vector<Metrics>& history);
/// Atomically.
void write_metrics(const Path& path, const std::vector<Metrics>& history);
/// The line reaches the disk whole, or the file stays as it was.
void append_metrics(const Path& path, const Metrics& metrics);

}  // namespace gyre::lab
