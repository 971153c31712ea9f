#include "lab/study/registration.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "lab/run/folder.hpp"
#include "lab/run/task.hpp"
#include "lab/support/sha256.hpp"
#include "lab/support/toml.hpp"

namespace gyre::lab {
namespace {

constexpr const char* fingerprint_key = "data-sha256";

/// Reads each kind of data once.
class Fingerprints {
 public:
  const std::string& of(RunSettings settings) {
    std::string kind;
    for (const Setting& setting : settings_table(settings)) {
      if (setting.group == "Data" || setting.name == "model" || setting.name == "context")
        kind += setting.print() + "\n";
    }
    if (!known_.contains(kind)) known_[kind] = data_fingerprint(settings);
    return known_[kind];
  }

 private:
  std::map<std::string, std::string> known_;
};

/// Paths stay as the study gives them, so that it can move. The seed and the device belong to each run.
Given resolved(const Study& study, const Variant& variant, const std::string& precision,
               Fingerprints& fingerprints) try {
  Given given = settings_to_train(study, variant.settings);
  given.emplace("precision", precision);
  if (given.contains("init")) given.merge(SavedModel(given.at("init")).inherited_settings());
  const RunSettings settings = resolve(given);
  Given values = recorded_values(settings);
  for (const char* key : path_keys) {
    if (variant.settings.contains(key)) values[key] = variant.settings.at(key);
  }
  values.erase("seed");
  values.erase("device");
  values[fingerprint_key] = fingerprints.of(settings);
  return values;
} catch (const InputError& fault) {
  refuse("{}, arm {}: {}", study.file.string(), variant.name, fault.what());
}

std::string assignments(const Given& values, const char* separator) {
  std::string text;
  for (const auto& [key, value] : values)
    text += fmt::format("{}{} = {}", text.empty() ? "" : separator, key, json_string(value));
  return text;
}

/// All but the hash. Settings that every variant shares stand once.
std::string format_body(const Study& study, std::map<std::string, Given> variants) {
  Given shared = variants.begin()->second;
  for (const auto& variant : variants)
    std::erase_if(shared, [&](const auto& entry) { return !std::ranges::contains(variant.second, entry); });
  std::string text = fmt::format(
      "format = {}\ndate = \"{:%FT%TZ}\"\n\n[parts]\n{}\n\n[settings]\n{}\n\n[variants]\n", study_format,
      fmt::gmtime(std::time(nullptr)), assignments(study.part_hashes, "\n"), assignments(shared, "\n"));
  for (auto& [name, values] : variants) {
    for (const auto& entry : shared) values.erase(entry.first);
    text += fmt::format("{} = {{{}}}\n", json_string(name), assignments(values, ", "));
  }
  return text;
}

Given texts_in(Section section) {
  Given texts;
  for (const Section::Entry& entry : section.unread()) texts[entry.first] = section.text(entry.first);
  return texts;
}

/// The first top-level key that differs from the registered one; empty if none does.
std::string changed_part(const Study& study, const toml::table& registration) {
  Given then = texts_in(Section(Section(registration, registration_name).node("parts"), "parts"));
  Given now = study.part_hashes;
  for (const auto& entry : merged(then, now)) {
    if (then[entry.first] != now[entry.first]) return entry.first;
  }
  return "";
}

bool has_runs(const Path& folder) {
  const auto holds_any = [&](const char* name) { return exists(folder / name) && !is_empty(folder / name); };
  return holds_any(runs_name) || holds_any(work_name);
}

}  // namespace

void register_study(const Study& study, const Path& folder, const std::string& precision) {
  const Path file = folder / registration_name;
  if (exists(file) && has_runs(folder)) return;
  require(!has_runs(folder),
          "{} already holds runs, and a study is registered before its first; choose another --out",
          folder.string());

  Fingerprints fingerprints;
  std::map<std::string, Given> variants;
  for (const Point& point : study.points) {
    for (const Variant& variant : point.candidates)
      variants[variant.name] = resolved(study, variant, precision, fingerprints);
  }
  const bool is_same_file = exists(file) && changed_part(study, read_toml(file)).empty();
  if (is_same_file && read_registration(study, folder).variants == variants) return;
  const std::string body = format_body(study, variants);
  create_folder(folder);
  write_file(file, fmt::format("# Written by `gyre study register`. An edit voids it.\nhash = \"{}\"\n{}",
                               sha256(canonical_text(parse_toml(body, registration_name))), body));
}

Registration read_registration(const Study& study, const Path& folder) {
  const Path file = folder / registration_name;
  require(exists(file), "{} is not registered: there is no {}; `gyre study register` comes before any run",
          study.name(), file.string());
  toml::table table = read_toml(file);
  Section top(table, registration_name);
  top.require(top.number("format") == study_format, "format", "format {} needs a newer Gyre",
              top.number("format"));
  Registration registration{top.text("hash"), top.text("date")};
  table.erase("hash");
  require(sha256(canonical_text(table)) == registration.hash, "{} was edited: it no longer has its hash",
          file.string());
  const std::string part = changed_part(study, table);
  require(part.empty(), "{} has changed since it was registered, in '{}'; {}", study.file.string(), part,
          has_runs(folder) ? "undo that, or register it under a new name" : "register it again");

  const Given shared = texts_in(Section(top.node("settings"), "settings"));
  for (const Section& variant : top.sections("variants"))
    registration.variants[variant.name()] = merged(shared, texts_in(variant));
  return registration;
}

Given settings_to_train(const Study& study, Given registered) {
  registered.erase(fingerprint_key);
  for (const char* key : path_keys) {
    if (registered.contains(key) && !is_built_in(registered[key]))
      registered[key] = study.file.parent_path() / registered[key];
  }
  return registered;
}

void require_registered_data(const Study& study, const Registration& registration) {
  Fingerprints fingerprints;
  for (const auto& [name, values] : registration.variants) {
    require(fingerprints.of(resolve(settings_to_train(study, values))) == values.at(fingerprint_key),
            "the data of {}, {}, has changed since it was registered", name, values.at("data"));
  }
}

}  // namespace gyre::lab
