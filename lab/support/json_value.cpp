#include "lab/support/json_value.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/text.hpp"
#include "lab/support/values.hpp"

// Nothing here copies or prints a list or an object: the library would recurse as deep as a file nests them.

namespace gyre::lab {

using ParsedJson = nlohmann::json;

std::string read_description(const Path& file) {
  const File opened(file, File::Mode::read);
  require(is_regular_file(file) && opened.size() <= 64'000'000, "{} must be a file of at most 64 MB",
          file.string());
  return decode(opened.read_to_end(), default_encoding, file.string());
}

JsonValue JsonValue::parse(std::string_view text, const std::string& source) {
  JsonValue root;
  try {
    root.document_ = std::make_shared<ParsedJson>(ParsedJson::parse(text));
  } catch (const ParsedJson::parse_error& fault) {
    refuse("{} is not valid JSON, at byte {}", source, fault.byte);
  } catch (const ParsedJson::out_of_range&) {
    refuse("{} holds a number that is too large", source);
  }
  root.node_ = root.document_.get();
  root.place_ = source;
  root.require_kind(root.node_->is_object(), "an object");
  return root;
}

JsonValue JsonValue::read(const Path& file) { return parse(read_description(file), file.string()); }

JsonValue::operator bool() const { return node_ != nullptr && !node_->is_null(); }

bool JsonValue::is_text() const { return *this && node_->is_string(); }

std::string JsonValue::place() const {
  std::string line = place_;
  std::ranges::replace(line, '\n', ' ');
  return line;
}

JsonValue JsonValue::operator[](const std::string& key) const {
  if (!*this) return child(nullptr, key);
  require_kind(node_->is_object(), "an object");
  const auto member = node_->find(key);
  return child(member == node_->end() ? nullptr : &*member, key);
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  std::vector<std::pair<std::string, JsonValue>> all;
  if (!*this) return all;
  require_kind(node_->is_object(), "an object");
  for (const auto& member : node_->items())
    all.emplace_back(member.key(), child(&member.value(), member.key()));
  return all;
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> all;
  if (!*this) return all;
  require_kind(node_->is_array(), "a list");
  for (const ParsedJson& item : *node_) all.push_back(child(&item, std::to_string(all.size())));
  return all;
}

const std::string& JsonValue::text() const {
  require_kind(is_text(), "a text");
  return node_->get_ref<const std::string&>();
}

Index JsonValue::integer(Index least, Index most) const { return parse_integer(place(), shown(), least, most); }

double JsonValue::number() const { return parse_number(place(), shown()); }

std::string JsonValue::shown() const {
  constexpr std::size_t longest = 60;
  if (!*this) return "null";
  if (node_->is_object()) return node_->empty() ? "{}" : "{...}";
  if (node_->is_array()) return node_->empty() ? "[]" : "[...]";
  const std::string json = node_->dump(-1, ' ', true);
  return is_text() ? json.substr(1, std::min(json.size() - 2, longest)) : json;
}

void JsonValue::require_among(std::string_view choices) const {
  if (!*this || std::ranges::contains(split(choices, '|'), shown())) return;
  refuse("{} is {}, which Gyre does not implement; it takes {}", place(), shown(),
         choices.empty() ? "none" : choices);
}

JsonValue JsonValue::child(const ParsedJson* node, const std::string& key) const {
  JsonValue value = *this;
  value.node_ = node;
  value.place_.append(node_ == document_.get() ? ": " : ".").append(key);
  return value;
}

void JsonValue::require_kind(bool is_right, const char* kind) const {
  if (!is_right) refuse("{} must be {}, got {}", place(), kind, shown());
}

}  // namespace gyre::lab
