#include "lab/data/text.hpp"

#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"

namespace gyre::lab {
namespace {

constexpr UChar32 byte_order_mark = 0xFEFF;

char32_t folded(char32_t character) {
  if (std::u32string_view(U"‘’“”").contains(character)) return '\'';
  return u_tolower(static_cast<UChar32>(character));
}

bool is_basic(char32_t character) {
  return (character >= 'a' && character <= 'z') || std::u32string_view(U" \n.,;:!?'-").contains(character);
}

}  // namespace

std::string decode(std::string_view bytes, const std::string& encoding, std::string_view source) {
  if (bytes.empty()) return {};
  UErrorCode status = U_ZERO_ERROR;
  const auto head = static_cast<std::int32_t>(std::min<std::size_t>(bytes.size(), 8));
  const char* announced = ucnv_detectUnicodeSignature(bytes.data(), head, nullptr, &status);
  const char* name = announced != nullptr ? announced : encoding.c_str();
  const icu::LocalUConverterPointer converter(ucnv_open(name, &status));
  require(U_SUCCESS(status), "unknown encoding '{}'", name);
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);

  std::string text;
  text.reserve(bytes.size());
  const char* next = bytes.data();
  while (true) {
    const Index offset = next - bytes.data();
    // ICU takes under 2 GB at a time, and needs only one character's bytes.
    const char* end = next + std::min<Index>(std::ssize(bytes) - offset, 1 << 20);
    const UChar32 character = ucnv_getNextUChar(converter.getAlias(), &next, end, &status);
    if (status == U_INDEX_OUTOFBOUNDS_ERROR) return text;
    if (U_FAILURE(status) || U_IS_SURROGATE(character)) {
      refuse("{} is not valid {} at byte offset {} (0x{:02X})", source, name, offset,
             static_cast<unsigned char>(bytes[std::min<Index>(offset, std::ssize(bytes) - 1)]));
    }
    if (character == '\n' && text.ends_with('\r')) text.pop_back();
    if (offset > 0 || character != byte_order_mark) append_character(text, character);
  }
}

void for_each_character(std::string_view text, FunctionRef<void(char32_t)> visit) {
  const auto* units = reinterpret_cast<const std::uint8_t*>(text.data());
  for (Index next = 0, length = std::ssize(text); next < length;) {
    UChar32 character = 0;
    U8_NEXT_OR_FFFD(units, next, length, character);
    visit(character);
  }
}

void append_character(std::string& text, char32_t character) {
  std::array<char, U8_MAX_LENGTH> units{};
  int length = 0;
  U8_APPEND_UNSAFE(units, length, character);
  text.append(units.data(), length);
}

std::string take_characters(std::string& bytes, bool has_ended) {
  const auto* units = reinterpret_cast<const std::uint8_t*>(bytes.data());
  Index length = std::ssize(bytes);
  if (!has_ended) U8_TRUNCATE_IF_INCOMPLETE(units, 0, length);
  std::string text;
  for_each_character(std::string_view(bytes).substr(0, length),
                     [&](char32_t character) { append_character(text, character); });
  bytes.erase(0, length);
  return text;
}

std::string describe(char32_t character) {
  std::string code = fmt::format("U+{:04X}", static_cast<std::uint32_t>(character));
  if (u_isprint(static_cast<UChar32>(character)) == 0) return code;
  std::string shown;
  append_character(shown, character);
  return fmt::format("'{}' ({})", shown, code);
}

std::string fold_case_and_quotes(std::string_view text) {
  std::string result;
  for_each_character(text, [&](char32_t character) { append_character(result, folded(character)); });
  return result;
}

std::string to_basic_alphabet(std::string_view text) {
  std::string kept;
  kept.reserve(text.size());
  for_each_character(text, [&](char32_t original) {
    const char32_t character = folded(original);
    const bool lengthens_run =
        (character == ' ' && kept.ends_with(' ')) || (character == '\n' && kept.ends_with("\n\n"));
    if (is_basic(character) && !lengthens_run) kept += static_cast<char>(character);
  });
  return kept;
}

}  // namespace gyre::lab
