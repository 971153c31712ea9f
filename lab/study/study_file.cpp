#include <algorithm>

#include "lab/run/metrics.hpp"
#include "lab/study/arms_file.hpp"
#include "lab/support/sha256.hpp"
#include "lab/support/values.hpp"

// A registered study cannot be mended once it has runs, so whatever would stop its verdict is refused here.

namespace gyre::lab {
namespace {

/// Gives a refusal the key's line.
template <class Read>
auto at_key(const Section& section, const char* key, const Read& read) {
  try {
    return read();
  } catch (const InputError& fault) {
    section.require(false, key, "{}", fault.what());
    throw;
  }
}

template <class Enum>
Enum read_choice(Section& section, const char* key, const char* choices, const char* fallback = nullptr) {
  const std::string text = section.text(key, fallback);
  return at_key(section, key, [&] { return parse_enum<Enum>(key, text, choices); });
}

std::vector<std::string> read_names(Section& section, const char* key, const Study& study) {
  std::vector<std::string> names = section.texts(key);
  at_key(section, key, [&] { return study.find(names); });
  return names;
}

/// Whether a test holds for the file's settings of each variant of the points.
bool all_variants(const std::vector<const Point*>& points, const std::function<bool(const Given&)>& test) {
  return std::ranges::all_of(points, [&](const Point* point) {
    return std::ranges::all_of(point->candidates, test, &Variant::settings);
  });
}

bool all_set(const std::vector<const Point*>& points, const std::string& setting) {
  return all_variants(points, [&](Given settings) {
    char* end = nullptr;
    return std::strtod(settings[setting].c_str(), &end) > 0 && *end == '\0';
  });
}

std::string read_axis(Section& section, const char* key, const char* fallback,
                      const std::vector<const Point*>& points) {
  std::string setting = section.text(key, fallback);
  section.require(all_set(points, setting), key, "{} needs arms that give '{}' a number above 0",
                  section.name(), setting);
  return setting;
}

Quantity read_quantity(Section& section, const std::vector<const Point*>& points) {
  Quantity quantity{section.text("metric", "val_nll"),
                    read_choice<Quantity::Reading>(section, "read", "last|peak|growth", "last")};
  const std::vector<std::string_view> words = split(quantity.text, ' ');
  section.require(words.size() == 1 || (words.size() == 3 && (words[1] == "*" || words[1] == "/")), "metric",
                  "metric must be a name, or two with ' * ' or ' / ' between them");
  section.require(is_metric(words[0]), "metric", "unknown metric '{}'", words[0]);
  const auto has_it = [&](const Given& settings) { return can_have_metric(settings, words[0]); };
  section.require(all_variants(points, has_it), "metric", "not all of these runs have {}", words[0]);
  section.require(is_metric(words.back()) || all_set(points, std::string(words.back())), "metric",
                  "'{}' is no metric, and no setting of these arms", words.back());
  return quantity;
}

void require_pairs(const Section& section, const Measure& measure, const Study& study) {
  const std::vector<const Point*> own = study.find(measure.of);
  for (const std::string& name : measure.against) {
    const std::vector<const Point*> others = study.find({name});
    section.require(study.arm_of(*others[0]).seeds == study.arm_of(*own[0]).seeds, "against",
                    "{} and {} need the same seeds, to be paired", measure.of[0], name);
    const bool has_same_sweep = std::ranges::equal(own, others, [](const Point* a, const Point* b) {
      return a->candidates[0].swept == b->candidates[0].swept;
    });
    section.require(others.size() == 1 || (has_same_sweep && measure.kind == Measure::Kind::paired), "against",
                    "name one point of {}, as in '{}'", name, others[0]->name);
  }
}

Measure read_measure(Section& section, const Study& study) {
  using Kind = Measure::Kind;
  require_plain_name(section);
  Measure measure{section.name(), read_choice<Kind>(section, "kind", "mean|paired|invariant|basin|steps|drift"),
                  read_names(section, "of", study)};
  const Kind kind = measure.kind;
  const std::vector<const Point*> points = study.find(measure.of);
  section.require(kind == Kind::invariant || measure.of.size() == 1, "of", "this kind is of one arm or point");
  section.require(kind != Kind::invariant || !section.has("read"), "read",
                  "an invariant reads every evaluation");
  measure.quantity = read_quantity(section, points);
  if (kind == Kind::steps && section.has("level")) {
    measure.level = section.number("level");
  } else if (kind == Kind::paired || kind == Kind::steps) {
    measure.against = read_names(section, "against", study);
    require_pairs(section, measure, study);
  }
  if (kind == Kind::steps && points.size() > 1) measure.along = read_axis(section, "along", "steps", points);
  if (kind == Kind::basin || kind == Kind::drift) measure.along = read_axis(section, "along", "lr", points);
  if (kind == Kind::drift) measure.across = read_axis(section, "across", "width", points);
  if (kind == Kind::basin) {
    measure.within = section.number("within");
    section.require(measure.within >= 0, "within", "within must be at least 0");
    if (measure.quantity.sign() > 0) measure.ceiling = section.number("ceiling", INFINITY);
  }
  section.refuse_unread();
  return measure;
}

bool has_interval(const Measure& measure, const Study& study) {
  using Kind = Measure::Kind;
  if (measure.kind == Kind::basin || measure.kind == Kind::invariant) return false;
  return measure.kind == Kind::drift || study.arm_of(*study.find(measure.of)[0]).seeds.size() > 1;
}

Claim read_claim(Section& section, const Study& study) {
  require_plain_name(section);
  Claim claim{section.name(), section.text("says")};
  std::vector<std::string> measures;
  for (const std::string& text : section.texts("lines")) {
    section.require(claim.lines.empty() || claim.lines.back().has_conditions(), "lines",
                    "'{}' can never be reached", text);
    claim.lines.push_back(at_key(section, "lines", [&] { return PassLine(text); }));
    std::ranges::copy(claim.lines.back().measures(), std::back_inserter(measures));
  }
  section.require(!measures.empty() && !claim.lines.back().has_conditions(), "lines",
                  "lines must test a measure, and end with a verdict that has no 'if'");
  claim.figure = measures.emplace_back(section.text("figure", std::string(measures[0]).c_str()));
  for (const std::string& name : measures) {
    section.require(std::ranges::contains(study.measures, name, &Measure::name), "lines",
                    "there is no measure '{}'", name);
  }
  for (const Measure& measure : study.measures) {
    for (const PassLine& line : claim.lines) {
      section.require(!line.reads_interval_of(measure.name) || has_interval(measure, study), "lines",
                      "{} has no interval: it is a count, an extreme, or from one seed", measure.name);
    }
  }
  section.refuse_unread();
  return claim;
}

Figure read_figure(Section& section, const Study& study) {
  using Kind = Figure::Kind;
  require_plain_name(section);
  Figure figure{section.name(), section.text("caption", ""),
                read_choice<Kind>(section, "kind", "curves|grid|paired")};
  if (figure.kind == Kind::paired) {
    figure.of = section.texts("of");
    for (const std::string& name : figure.of) {
      const auto measure = std::ranges::find(study.measures, name, &Measure::name);
      section.require(measure != study.measures.end() && measure->kind == Measure::Kind::paired, "of",
                      "there is no paired measure '{}'", name);
    }
  } else {
    figure.of = read_names(section, "of", study);
    const std::vector<const Point*> points = study.find(figure.of);
    figure.quantity = read_quantity(section, points);
    figure.is_logarithmic = section.truth("log");
    figure.top = section.number("top", INFINITY);
    if (figure.kind == Kind::curves) {
      figure.bound = section.text("bound", "");
      section.require(figure.bound.empty() || is_metric(figure.bound), "bound", "unknown metric '{}'",
                      figure.bound);
    } else {
      figure.along = read_axis(section, "along", "lr", points);
      if (section.has("across")) figure.across = read_axis(section, "across", nullptr, points);
    }
  }
  section.refuse_unread();
  return figure;
}

/// The arms need the selection's seed, and its metric needs the arms.
void read_selection_and_arms(Section& file, Study& study) {
  const toml::table none;
  Section section(file.has("selection") ? file.node("selection") : none, "selection");
  study.selection_seed =
      section.has("seed") ? section.node("seed").value_exact<Index>().value_or(-1) : RunSettings().seed;
  section.require(study.selection_seed >= 0, "seed", "seed must be a whole number from 0 on");
  read_arms(file, study);
  std::vector<const Point*> tuned;
  for (const Point& point : study.points) {
    if (study.is_tuned(point)) tuned.push_back(&point);
  }
  study.selection = read_quantity(section, tuned);
  section.refuse_unread();
}

}  // namespace

Study read_study(const Path& file) {
  const toml::table table = read_toml(file);
  Section top(table, "a study");
  Study study{file, top.text("title", ""), top.text("hypothesis"), top.text("limits"), top.truth("post-hoc")};
  read_selection_and_arms(top, study);
  for (Section& section : top.sections("measures")) study.measures.push_back(read_measure(section, study));
  for (Section& section : top.sections("claims")) study.claims.push_back(read_claim(section, study));
  for (Section& section : top.sections("figures")) study.figures.push_back(read_figure(section, study));
  top.refuse_unread();
  top.require(!study.is_post_hoc || study.claims.empty(), "claims", "a post-hoc study can make no claims");
  for (const auto& [key, value] : table) {
    if (key != "figures") study.part_hashes[std::string(key.str())] = sha256(canonical_text(value));
  }
  return study;
}

}  // namespace gyre::lab
