#pragma once

#include <string>

#include "core/file.hpp"
#include "core/function_ref.hpp"

// Text is UTF-8 everywhere past `decode`.

namespace gyre::lab {

inline constexpr const char* default_encoding = "utf-8";

/// From the encoding that a byte order mark announces, or else the named one. Drops the mark, and reads CRLF as
/// LF. Refuses bytes that are not valid, naming the source and the offset.
std::string decode(std::string_view bytes, const std::string& encoding, std::string_view source);

void for_each_character(std::string_view text, FunctionRef<void(char32_t)> visit);
void append_character(std::string& text, char32_t character);
/// Takes the whole characters off the front of a stream's bytes, with U+FFFD for what is not UTF-8. The start
/// of one more stays there, unless the stream has ended.
std::string take_characters(std::string& bytes, bool has_ended);
/// As in "'é' (U+00E9)".
std::string describe(char32_t character);

/// Lower case, with curly quotes as apostrophes.
std::string fold_case_and_quotes(std::string_view text);
/// Folds as above, keeps only a-z, space, newline and .,;:!?'- and shortens runs to one space or two newlines.
std::string to_basic_alphabet(std::string_view text);

}  // namespace gyre::lab
