#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace gyre::lab {

/// A place in a JSON document that someone else wrote. Each reader refuses a value of another kind, naming the
/// place. A null counts as absent, and an absent list or object as empty.
class JsonValue {
 public:
  /// Absent.
  JsonValue() = default;
  /// Both take only an object.
  static JsonValue parse(std::string_view text, const std::string& source);
  static JsonValue read(const Path& file);

  explicit operator bool() const;
  bool is_text() const;
  /// As in "gpt2/config.json: n_embd".
  std::string place() const;

  JsonValue operator[](const std::string& key) const;
  /// In the order of their keys.
  std::vector<std::pair<std::string, JsonValue>> members() const;
  std::vector<JsonValue> items() const;

  const std::string& text() const;
  Index integer(Index least, Index most) const;
  double number() const;
  /// On one short line: a text without its quotes, and a list or an object without its contents.
  std::string shown() const;

  /// Refuses, as not implemented, a value that is present and not shown as one of the choices in "a|b|c".
  void require_among(std::string_view choices) const;

 private:
  JsonValue child(const nlohmann::json* node, const std::string& key) const;
  void require_kind(bool is_right, const char* kind) const;

  std::shared_ptr<const nlohmann::json> document_;
  const nlohmann::json* node_ = nullptr;
  std::string place_;
};

/// The text of a file that describes a model or a tokenizer, as `decode` gives it. Refuses one past 64 MB.
std::string read_description(const Path& file);

}  // namespace gyre::lab
