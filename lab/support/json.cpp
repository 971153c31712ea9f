#include "lab/support/json.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace gyre::lab {

using Json = nlohmann::ordered_json;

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
  const Json object = Json::parse(text, nullptr, false);
  if (!object.is_object()) return std::nullopt;
  NamedNumbers numbers;
  for (const auto& [key, value] : object.items()) {
    if (value.is_number()) numbers.emplace_back(key, value.get<double>());
  }
  return numbers;
}

}  // namespace gyre::lab
