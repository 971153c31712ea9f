#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

namespace gyre::lab {

/// A JSON string, which TOML reads too. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// A JSON object, written member by member.
class JsonObject {
 public:
  JsonObject& add(std::string_view key, std::string_view text) { return add_member(key, json_string(text)); }
  /// With the digits that read back to the same bits; null if it is not finite.
  JsonObject& add(std::string_view key, double number);
  JsonObject& add(std::string_view key, std::same_as<bool> auto truth) {
    return add_member(key, truth ? "true" : "false");
  }
  JsonObject& add(std::string_view key, const JsonObject& object) { return add_member(key, object.text()); }
  JsonObject& add(std::string_view key, const std::vector<JsonObject>& objects);
  /// A value that is JSON already.
  JsonObject& add_member(std::string_view key, std::string_view value);

  /// On one line.
  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

using NamedNumbers = std::vector<std::pair<std::string, double>>;

/// The members of an object that are numbers, in order; nothing if the text is no JSON object.
std::optional<NamedNumbers> parse_json_numbers(std::string_view text);

}  // namespace gyre::lab
