#include "lab/study/arms_file.hpp"

#include <algorithm>
#include <cctype>

#include "lab/run/config_file.hpp"

namespace gyre::lab {
namespace {

using Grid = std::vector<Given>;

/// What `like` copies.
struct ArmKeys {
  Given settings;
  std::vector<Index> seeds;
  Grid sweep{{}}, tune{{}};
};

bool is_plain(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; }

void add_study_setting(Given& given, const std::string& key, const toml::node& value) {
  require(key != "seed", "{}: a study takes a list of 'seeds'", place_of(value));
  for (const char* own : {"out", "resume", "threads", "json", "device"})
    require(key != own, "{}: {} is for `gyre study run` to choose", place_of(value), key);
  add_setting(given, key, value);
}

Given settings_in(const Section& section) {
  Given given;
  for (const auto& [key, value] : section.unread()) add_study_setting(given, key, *value);
  return given;
}

/// A list of tables names the points one by one. A table of lists gives every combination, in the order of its
/// keys' names.
Grid read_grid(Section& arm, const char* key) {
  Grid grid;
  if (arm.node(key).is_array()) {
    for (const toml::node* point : arm.list(key)) {
      grid.push_back(settings_in(Section(*point, key)));
      arm.require(!grid.back().empty(), key, "each point of {} must set something", key);
    }
    return grid;
  }
  Section axes(arm.node(key), key);
  std::vector<Section::Entry> entries = axes.unread();
  std::ranges::sort(entries);
  grid.emplace_back();
  for (const Section::Entry& axis : entries) {
    const std::vector<const toml::node*> values = axes.list(axis.first);
    arm.require(grid.size() * values.size() <= most_variants, key, "a study has at most {} variants",
                most_variants);
    Grid longer;
    for (const Given& point : grid) {
      for (const toml::node* value : values) add_study_setting(longer.emplace_back(point), axis.first, *value);
    }
    grid = std::move(longer);
  }
  return grid;
}

std::vector<Index> read_seeds(Section& section) {
  std::vector<Index> seeds;
  std::set<Index> seen;
  for (const toml::node* node : section.list("seeds")) {
    const Index seed = node->value_exact<Index>().value_or(-1);
    section.require(seed >= 0 && seen.insert(seed).second, "seeds",
                    "seeds must be whole numbers from 0 on, each given once");
    seeds.push_back(seed);
  }
  return seeds;
}

/// As in "muon,lr=0.02".
std::string name_with(std::string name, const Given& values) {
  for (auto [key, value] : values) {
    std::ranges::replace_if(value, [](char letter) { return !is_plain(letter) && letter != '.'; }, '_');
    name += fmt::format(",{}={}", key, value);
  }
  return name;
}

class ArmReader {
 public:
  ArmReader(Study& study, ArmKeys shared) : study_(study), shared_(std::move(shared)) {}

  void add(Section& section) {
    require_plain_name(section);
    ArmKeys keys = section.has("like") ? earlier(section, "like") : shared_;
    const std::string tuned_as = section.text("tuned-as", "");
    if (!tuned_as.empty()) keys.tune = earlier(section, "tuned-as").tune;
    if (section.has("seeds")) keys.seeds = read_seeds(section);
    if (section.has("sweep")) keys.sweep = read_grid(section, "sweep");
    if (section.has("tune")) keys.tune = read_grid(section, "tune");
    if (!tuned_as.empty()) require_followable(section, keys);
    for (const auto& [name, value] : settings_in(section)) {
      section.require(!keys.sweep[0].contains(name) && !keys.tune[0].contains(name), name,
                      "the grids of {} set {} too; `tune = {{}}` or `sweep = {{}}` drops an inherited one",
                      section.name(), name);
      keys.settings[name] = value;
    }
    section.require(!keys.seeds.empty(), "", "{} needs 'seeds', of its own or the study's", section.name());
    section.require(
        keys.tune[0].empty() || study_.is_post_hoc || !std::ranges::contains(keys.seeds, study_.selection_seed),
        "seeds", "{} is tuned on seed {}, and so must be scored on others", section.name(),
        study_.selection_seed);
    study_.arms.push_back({section.name(), keys.seeds, tuned_as});
    add_points(section, keys);
    arms_[section.name()] = keys;
  }

 private:
  const ArmKeys& earlier(Section& section, const char* key) const {
    section.require(arms_.contains(section.text(key)), key, "{} must name an arm above this one", key);
    return arms_.at(section.text(key));
  }

  void require_followable(Section& section, const ArmKeys& keys) const {
    const ArmKeys& leader = earlier(section, "tuned-as");
    section.require(
        leader.sweep.size() == 1 && !leader.tune[0].empty() && leader.tune.size() == keys.tune.size(),
        "tuned-as", "tuned-as must name a tuned arm with no sweep, and as many candidates as this one");
  }

  void add_points(const Section& section, const ArmKeys& keys) {
    constexpr std::size_t longest_name = 200;
    for (const Given& swept : keys.sweep) {
      Point point{name_with(section.name(), swept), study_.arms.size() - 1};
      for (const Given& tuned : keys.tune) {
        const std::string name = name_with(point.name, tuned);
        section.require(names_.insert(name).second, "", "a grid has {} twice", name);
        section.require(names_.size() <= most_variants, "", "a study has at most {} variants", most_variants);
        section.require(name.size() <= longest_name, "", "{} is too long for a file's name", name);
        for (const auto& entry : tuned)
          section.require(!swept.contains(entry.first), "tune", "{} is both swept and tuned", entry.first);
        point.candidates.push_back({name, swept, tuned, merged(merged(keys.settings, swept), tuned)});
      }
      study_.points.push_back(std::move(point));
    }
  }

  Study& study_;
  ArmKeys shared_;
  std::map<std::string, ArmKeys> arms_;
  std::set<std::string> names_;
};

}  // namespace

void require_plain_name(const Section& section) {
  const std::string& name = section.name();
  section.require(std::ranges::all_of(name, is_plain) && std::isalpha(static_cast<unsigned char>(name[0])) != 0,
                  "", "a name starts with a letter, and has only letters, digits, - and _; got '{}'", name);
}

void read_arms(Section& file, Study& study) {
  ArmKeys shared;
  if (file.has("settings")) shared.settings = settings_in(Section(file.node("settings"), "settings"));
  if (file.has("seeds")) shared.seeds = read_seeds(file);
  ArmReader reader(study, shared);
  for (Section& arm : file.sections("arms")) reader.add(arm);
  file.require(!study.arms.empty(), "arms", "a study needs an arm, as in [arms.muon]");
}

}  // namespace gyre::lab
