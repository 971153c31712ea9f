#include "lab/run/config_file.hpp"

#include <toml++/toml.h>

#include <algorithm>

#include "core/error.hpp"
#include "lab/support/json.hpp"

namespace gyre::lab {
namespace {

/// The value as it would be typed after its flag; nothing for a table or a date.
std::optional<std::string> as_typed(const toml::node& node) {
  if (node.is_string()) return node.as_string()->get();
  if (node.is_boolean()) return fmt::format("{}", node.as_boolean()->get());
  if (node.is_integer()) return fmt::format("{}", node.as_integer()->get());
  if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
  const toml::array* pair = node.as_array();
  if (pair == nullptr || pair->size() != 2 || !pair->front().is_number() || !pair->back().is_number())
    return {};
  return *as_typed(pair->front()) + "," + *as_typed(pair->back());
}

toml::table parse_toml(std::string_view text, std::string_view source) {
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& fault) {
    refuse("{}, line {}: {}", source, fault.source().begin.line, fault.description());
  }
}

std::string as_toml(Setting::Kind kind, std::string typed) {
  if (kind == Setting::Kind::text) return json_string(typed);
  if (kind == Setting::Kind::pair) return "[" + typed.insert(typed.find(',') + 1, " ") + "]";
  return typed;
}

}  // namespace

Given parse_config(std::string_view toml, std::string_view source) {
  RunSettings unused;
  const std::vector<Setting> table = settings_table(unused);
  Given given;
  for (const auto& [key, node] : parse_toml(toml, source)) {
    const std::string place = fmt::format("{}, line {}", source, key.source().begin.line);
    std::string name(key.str());
    std::ranges::replace(name, '_', '-');
    require(!node.is_table(), "{}: unknown table '{}'; every key goes at the top level", place, key.str());
    require(std::ranges::count(table, name, &Setting::name) > 0, "{}: unknown key '{}'", place, key.str());
    const std::optional<std::string> value = as_typed(node);
    require(value.has_value(), "{}: {} cannot take a value of that kind", place, key.str());
    require(given.emplace(name, *value).second, "{}: {} is given twice", place, name);
  }
  return given;
}

Given read_config(const Path& path) {
  return parse_config(decode(read_file(path), default_encoding, path.string()), path.string());
}

std::string format_config(RunSettings settings) {
  const Given values = recorded_values(settings);
  std::string toml, group;
  for (const Setting& setting : settings_table(settings)) {
    if (!values.contains(setting.name)) continue;
    if (setting.group != group) toml += fmt::format("{}# {}\n", group.empty() ? "" : "\n", setting.group);
    group = setting.group;
    toml += fmt::format("{} = {}\n", setting.name, as_toml(setting.kind, values.at(setting.name)));
  }
  return toml;
}

}  // namespace gyre::lab
