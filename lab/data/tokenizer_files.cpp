#include "lab/data/tokenizer_files.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/download.hpp"
#include "lab/support/json.hpp"
#include "lab/support/json_value.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

constexpr const char *whole_name = "tokenizer.json", *ids_name = "vocab.json", *merges_name = "merges.txt";
constexpr Index largest_id = (1 << 22) - 1;

std::int32_t id_in(const JsonValue& value) { return static_cast<std::int32_t>(value.integer(0, largest_id)); }

std::vector<BytePairTables::Entry> ids_in(const JsonValue& object) {
  std::vector<BytePairTables::Entry> ids;
  for (const auto& [token, id] : object.members()) ids.emplace_back(token, id_in(id));
  return ids;
}

void add_merge(BytePairTables& tables, const std::vector<std::string_view>& tokens, std::string_view place) {
  require(tokens.size() == 2, "{}: merge {} must be two tokens", place, tables.merges.size() + 1);
  tables.merges.emplace_back(tokens[0], tokens[1]);
}

/// An added token is a text, or an object that says how it is matched.
std::string content_of(const JsonValue& token) {
  if (token.is_text()) return token.text();
  for (const char* option : {"single_word", "lstrip", "rstrip"}) token[option].require_among("false");
  return token["content"].text();
}

/// What follows the merges must add no token.
void require_no_template(const JsonValue& processor) {
  processor["type"].require_among("ByteLevel|TemplateProcessing");
  for (const JsonValue& piece : processor["single"].items()) piece["SpecialToken"]["id"].require_among("");
}

BytePairTables tables_in(const JsonValue& file) {
  const JsonValue model = file["model"], cutter = file["pre_tokenizer"], after = file["post_processor"];
  file["normalizer"].require_among("");
  require(static_cast<bool>(cutter["type"]), "{} is missing", cutter["type"].place());
  cutter["type"].require_among("ByteLevel");
  cutter["add_prefix_space"].require_among("false");
  cutter["use_regex"].require_among("true");
  model["type"].require_among("BPE");
  model["dropout"].require_among("0.0|0");
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"})
    model[option].require_among("");
  for (const char* option : {"byte_fallback", "ignore_merges"}) model[option].require_among("false");
  for (const JsonValue& step : after["processors"].items()) require_no_template(step);
  if (!after["processors"]) require_no_template(after);

  BytePairTables tables{ids_in(model["vocab"])};
  require(static_cast<bool>(model["merges"]), "{} is missing", model["merges"].place());
  const std::string place = file.place();
  for (const JsonValue& merge : model["merges"].items()) {
    std::vector<std::string_view> tokens;
    if (merge.is_text()) {
      tokens = split(merge.text(), ' ');
    } else {
      for (const JsonValue& token : merge.items()) tokens.emplace_back(token.text());
    }
    add_merge(tables, tokens, place);
  }
  for (const JsonValue& token : file["added_tokens"].items())
    tables.added.emplace_back(content_of(token), id_in(token["id"]));
  return tables;
}

BytePairTables tables_in_pair(const Path& folder) {
  BytePairTables tables{ids_in(JsonValue::read(folder / ids_name))};
  const std::string place = folder / merges_name, merges = read_description(place);
  require(!merges.empty(), "{} is empty", place);
  for (const std::string_view line : split(merges, '\n')) {
    if (!line.empty() && !line.starts_with("#version")) add_merge(tables, split(line, ' '), place);
  }
  return tables;
}

JsonValue read_if_present(const Path& file) { return exists(file) ? JsonValue::read(file) : JsonValue(); }

/// A token of the vocabulary that has a role is matched as an added one.
void add_special_token(BytePairTables& tables, const std::string& content) {
  const auto found = std::ranges::find(tables.ids, content, &BytePairTables::Entry::first);
  if (found != tables.ids.end()) tables.added.push_back(*found);
}

void apply_config(BytePairTables& tables, const Path& folder) {
  const JsonValue config = read_if_present(folder / "tokenizer_config.json"),
                  roles = read_if_present(folder / "special_tokens_map.json");
  for (const char* option : {"add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"})
    config[option].require_among("false");
  for (const auto& entry : ids_in(read_if_present(folder / "added_tokens.json"))) tables.added.push_back(entry);
  for (const auto& [id, token] : config["added_tokens_decoder"].members()) {
    tables.added.emplace_back(content_of(token),
                              parse_integer("the id of " + token.place(), id, 0, largest_id));
  }
  for (const std::string role : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const JsonValue token = config[role] ? config[role] : roles[role];
    if (token || role != "pad_token") add_special_token(tables, token ? content_of(token) : end_of_text);
  }
}

}  // namespace

bool holds_tokenizer(const Path& folder) {
  return exists(folder / whole_name) || exists(folder / ids_name) || exists(folder / merges_name);
}

BytePairs read_tokenizer(const Path& folder) {
  require(holds_tokenizer(folder), "{} holds no {}, nor {} and {}", folder.string(), whole_name, ids_name,
          merges_name);
  BytePairTables tables =
      exists(folder / whole_name) ? tables_in(JsonValue::read(folder / whole_name)) : tables_in_pair(folder);
  apply_config(tables, folder);
  return {std::move(tables), "the tokenizer in " + folder.string()};
}

BytePairs published_tokenizer() {
  const std::string site =
      "https://huggingface.co/openai-community/gpt2/resolve/607a30d783dfa663caf39e06633721c8d4cfcd7e/";
  const Path folder = data_folder() / "gpt2";
  fetch({ids_name, site + ids_name, "196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783"},
        folder);
  fetch({merges_name, site + merges_name, "1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5"},
        folder);
  BytePairTables tables = tables_in_pair(folder);
  add_special_token(tables, end_of_text);
  return {std::move(tables), "GPT-2's tokenizer"};
}

std::string format_tokenizer(const BytePairs& tokenizer) {
  const BytePairTables& tables = tokenizer.tables();
  JsonObject ids;
  for (const auto& [token, id] : tables.ids) ids.add(token, id);
  std::string merges;
  for (const auto& [left, right] : tables.merges) {
    merges += fmt::format("{}[{},{}]", merges.empty() ? "" : ",", json_string(left), json_string(right));
  }
  std::vector<JsonObject> added;
  for (const auto& [content, id] : tables.added) {
    added.push_back(JsonObject().add("id", id).add("content", content).add("special", true));
    for (const char* option : {"single_word", "lstrip", "rstrip", "normalized"})
      added.back().add(option, false);
  }
  const JsonObject bytes =
      JsonObject().add("type", "ByteLevel").add("add_prefix_space", false).add("trim_offsets", false);
  return JsonObject()
      .add("version", "1.0")
      .add("added_tokens", added)
      .add("pre_tokenizer", bytes)
      .add("decoder", bytes)
      .add("model", JsonObject().add("type", "BPE").add("vocab", ids).add_member("merges", "[" + merges + "]"))
      .text();
}

BytePairs parse_tokenizer(std::string_view json, const std::string& source) {
  return {tables_in(JsonValue::parse(json, source)), source};
}

}  // namespace gyre::lab
