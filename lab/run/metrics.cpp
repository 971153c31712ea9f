#include "lab/run/metrics.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

/// The runs that have a metric.
enum class Scope : std::uint8_t { every_run, text, images, copy_task, experts };

constexpr std::array<std::pair<Scope, std::string_view>, 5> metric_names{{
    {Scope::every_run,
     "step train_nll val_nll spectral_max spectral_min stable_rank effective_rank orthonormality_error "
     "output_logit_max output_logit_rms grad_norm update_rms update_row_spread update_angle decayed_share"},
    {Scope::text, "attn_logit_max attn_logit_bound attn_entropy output_logit_bound"},
    {Scope::images, "val_accuracy"},
    {Scope::copy_task, "probe_accuracy"},
    {Scope::experts, "expert_load_max expert_load_min"},
}};

std::optional<Scope> scope_of(std::string_view metric) {
  for (const auto& [scope, names] : metric_names) {
    if (std::ranges::contains(split(names, ' '), metric)) return scope;
  }
  return std::nullopt;
}

}  // namespace

double Metrics::operator[](std::string_view name) const {
  const auto found = std::ranges::find(values, name, &NamedNumbers::value_type::first);
  return found == values.end() ? NAN : found->second;
}

JsonObject Metrics::json() const {
  JsonObject object;
  for (const auto& [name, value] : values) object.add(name, value);
  return object;
}

bool is_metric(std::string_view name) { return scope_of(name).has_value(); }

bool can_have_metric(const std::map<std::string, std::string>& settings, std::string_view name) {
  const auto is_set_to = [&](const char* key, const char* value) {
    return settings.contains(key) && settings.at(key) == value;
  };
  switch (scope_of(name).value()) {
    case Scope::every_run: break;
    case Scope::text: return settings.contains("init") || !is_set_to("model", "mlp");
    case Scope::images: return settings.contains("init") || is_set_to("model", "mlp");
    case Scope::copy_task: return is_set_to("data", "copy");
    case Scope::experts: return settings.contains("experts");
  }
  return true;
}

std::vector<Metrics> parse_metrics(std::string_view text, const Path& source, std::size_t header_lines) {
  const auto lines = split(text, '\n');
  std::vector<Metrics> history;
  for (std::size_t i = header_lines; i < lines.size(); ++i) {
    Metrics metrics{parse_json_numbers(lines[i]).value_or(NamedNumbers())};
    if (metrics["step"] >= 0) {
      history.push_back(std::move(metrics));
    } else {
      require(i + 1 == lines.size() || lines[i].empty() || lines[i] == "\r",
              "{}, line {}: expected a JSON object with a step", source.string(), i + 1);
    }
  }
  return history;
}

std::vector<Metrics> read_metrics(const Path& path) { return parse_metrics(read_file(path), path); }

std::string format_metrics(const std::vector<Metrics>& history) {
  std::string text;
  for (const Metrics& metrics : history) text += metrics.json().text() + "\n";
  return text;
}

void write_metrics(const Path& path, const std::vector<Metrics>& history) {
  write_file(path, format_metrics(history));
}

void append_metrics(const Path& path, const Metrics& metrics) {
  const File file(path, File::Mode::append);
  const Index size = file.size();
  try {
    file.write(metrics.json().text() + "\n");
    file.sync();
  } catch (const Error&) {
    file.truncate(size);
    throw;
  }
}

}  // namespace gyre::lab
