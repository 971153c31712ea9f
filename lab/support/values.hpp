#pragma once

#include <limits>
#include <string>
#include <vector>

#include "core/types.hpp"

// Reads what a user typed for a flag or a key. Each refusal names the setting, what it takes and what it got.

namespace gyre::lab {

Index parse_integer(std::string_view name, std::string_view text, Index least,
                    Index most = std::numeric_limits<Index>::max());
/// "inf" is a number, and "nan" is not.
double parse_number(std::string_view name, std::string_view text);
/// The position of the text among choices that are written as "a|b|c".
int parse_choice(std::string_view name, std::string_view text, std::string_view choices);

/// The enumerator at that position.
template <class Enum>
Enum parse_enum(std::string_view name, std::string_view text, std::string_view choices) {
  return static_cast<Enum>(parse_choice(name, text, choices));
}

/// The pieces between separators, empty ones too.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace gyre::lab
