#include "lab/support/toml.hpp"

#include <algorithm>

#include "lab/data/text.hpp"
#include "lab/support/json.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {

toml::table parse_toml(std::string_view text, std::string_view source) {
  // toml++ recurses once for each part of a dotted key, and sets no limit to them.
  constexpr Index most_dots = 5000;
  for (Index number = 1; const std::string_view line : split(text, '\n')) {
    require(std::ranges::count(line, '.') <= most_dots, "{}, line {}: a line may have at most {} dots", source,
            number++, most_dots);
  }
  try {
    return toml::parse(text, source);
  } catch (const toml::parse_error& fault) {
    refuse("{}, line {}: {}", source, fault.source().begin.line, fault.description());
  }
}

toml::table read_toml(const Path& path) {
  return parse_toml(decode(read_file(path), default_encoding, path.string()), path.string());
}

std::string place_of(const toml::node& node) {
  const toml::source_region& source = node.source();
  return fmt::format("{}, line {}", source.path ? *source.path : "", source.begin.line);
}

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

// Registered studies hold hashes of this text, so its form never changes.
std::string canonical_text(const toml::node& node) {
  std::string text;
  if (const toml::table* table = node.as_table()) {
    for (const auto& [key, value] : *table) text += json_string(key.str()) + ":" + canonical_text(value) + ",";
    return "{" + text + "}";
  }
  if (const toml::array* array = node.as_array()) {
    for (const toml::node& value : *array) text += canonical_text(value) + ",";
    return "[" + text + "]";
  }
  text = as_typed(node).value_or("");
  return node.is_string() ? json_string(text) : text;
}

Section::Section(const toml::node& node, std::string name) : table_(node.as_table()), name_(std::move(name)) {
  gyre::require(table_ != nullptr, "{}: {} must be a table", place_of(node), name_);
}

const toml::node& Section::node(std::string_view key) {
  require(has(key), key, "{} needs the key '{}'", name_, key);
  read_.emplace(key);
  return *table_->get(key);
}

std::string Section::text(std::string_view key, const char* fallback) {
  if (!has(key) && fallback != nullptr) return fallback;
  require(node(key).is_string(), key, "{} must be a text in quotes", key);
  return node(key).as_string()->get();
}

double Section::number(std::string_view key, std::optional<double> fallback) {
  if (!has(key) && fallback) return *fallback;
  require(node(key).is_number(), key, "{} must be a number", key);
  return node(key).value_or(0.0);
}

bool Section::truth(std::string_view key) {
  if (!has(key)) return false;
  require(node(key).is_boolean(), key, "{} must be true or false", key);
  return node(key).as_boolean()->get();
}

std::vector<const toml::node*> Section::list(std::string_view key) {
  const toml::array* array = node(key).as_array();
  if (array == nullptr) return {&node(key)};
  require(!array->empty(), key, "{} must not be empty", key);
  std::vector<const toml::node*> values;
  for (const toml::node& value : *array) values.push_back(&value);
  return values;
}

std::vector<std::string> Section::texts(std::string_view key) {
  std::vector<std::string> texts;
  for (const toml::node* value : list(key)) {
    require(value->is_string(), key, "{} must hold texts in quotes", key);
    texts.push_back(value->as_string()->get());
  }
  return texts;
}

std::vector<Section> Section::sections(std::string_view key) {
  std::vector<Section> sections;
  if (!has(key)) return sections;
  for (const auto& [name, table] : Section(node(key), std::string(key)).unread())
    sections.emplace_back(*table, name);
  return sections;
}

std::vector<Section::Entry> Section::unread() const {
  std::vector<Entry> entries;
  for (const auto& [key, value] : *table_) {
    if (!read_.contains(key.str())) entries.emplace_back(key.str(), &value);
  }
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    return a.second->source().begin < b.second->source().begin;
  });
  return entries;
}

void Section::refuse_unread() const {
  for (const Entry& entry : unread()) refuse_at(entry.first, fmt::format("unknown key '{}'", entry.first));
}

void Section::refuse_at(std::string_view key, const std::string& message) const {
  refuse("{}: {}", place_of(has(key) ? *table_->get(key) : *table_), message);
}

}  // namespace gyre::lab
