#include "lab/support/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.hpp"

namespace gyre::lab {
namespace {

template <class T>
std::optional<T> read_whole(std::string_view text) {
  T value{};
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

Index parse_integer(std::string_view name, std::string_view text, Index least, Index most) {
  const auto value = read_whole<Index>(text);
  if (value && *value >= least && *value <= most) return *value;
  const std::string end = most == std::numeric_limits<Index>::max() ? "up" : fmt::format("to {}", most);
  refuse("{} must be a whole number from {} {}, got '{}'", name, least, end, text);
}

double parse_number(std::string_view name, std::string_view text) {
  const auto value = read_whole<double>(text);
  require(value && !std::isnan(*value), "{} must be a number, got '{}'", name, text);
  return *value;
}

int parse_choice(std::string_view name, std::string_view text, std::string_view choices) {
  const auto names = split(choices, '|');
  const auto chosen = std::ranges::find(names, text);
  require(chosen != names.end(), "{} must be one of {}, got '{}'", name, choices, text);
  return static_cast<int>(chosen - names.begin());
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0; start <= text.size(); start += pieces.back().size() + 1) {
    pieces.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return pieces;
}

}  // namespace gyre::lab
