#include "lab/support/json.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace gyre::lab {

using Json = nlohmann::json;

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

JsonObject& JsonObject::add(std::string_view key, double number) {
  return add_member(key, std::isfinite(number) ? fmt::format("{}", number) : "null");
}

JsonObject& JsonObject::add(std::string_view key, const std::vector<JsonObject>& objects) {
  std::string list;
  for (const JsonObject& object : objects) list += (list.empty() ? "" : ", ") + object.text();
  return add_member(key, "[" + list + "]");
}

JsonObject& JsonObject::add_member(std::string_view key, std::string_view value) {
  members_ += fmt::format("{}{}: {}", members_.empty() ? "" : ", ", json_string(key), value);
  return *this;
}

std::optional<NamedNumbers> parse_json_numbers(std::string_view text) {
  using Event = Json::parse_event_t;
  NamedNumbers numbers;
  std::string key;
  // Keeps no member: the library would copy one by recursion, as deep as the text nests it.
  const auto collect = [&](int depth, Event event, Json& parsed) {
    if (depth == 1 && event == Event::key) key = parsed;
    if (depth == 1 && parsed.is_number()) numbers.emplace_back(key, parsed);
    return depth == 0;
  };
  if (!Json::parse(text, collect, false).is_object()) return std::nullopt;
  return numbers;
}

}  // namespace gyre::lab
