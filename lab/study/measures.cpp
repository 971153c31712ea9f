#include "lab/study/measures.hpp"

#include <algorithm>

namespace gyre::lab {
namespace {

using Values = std::vector<double>;

/// What cannot be told must not hide behind what can, so NaN counts as the largest.
bool is_below(double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

double mean_badness(const std::vector<const StudyRun*>& runs, const Quantity& quantity) {
  double sum = 0;
  for (const StudyRun* run : runs) sum += run->badness(quantity);
  return sum / runs.size();
}

/// Of the arms that the measure is against, the runs of the best at that point of its sweep.
std::vector<const StudyRun*> best_rival(const Record& record, const Measure& measure, std::size_t point) {
  std::vector<std::vector<const StudyRun*>> rivals;
  for (const std::string& name : measure.against) {
    const std::vector<const Point*> points = record.study().find({name});
    rivals.push_back(record.scores(*points[points.size() == 1 ? 0 : point]));
  }
  return std::ranges::min(rivals, is_below,
                          [&](const auto& runs) { return mean_badness(runs, measure.quantity); });
}

/// At each point, seed by seed: the quantity, less the best rival's if there are any.
std::vector<Values> values_by_point(const Record& record, const Measure& measure) {
  std::vector<Values> points;
  for (const Point* point : record.study().find(measure.of)) {
    Values own = read_each(record.scores(*point), measure.quantity);
    if (!measure.against.empty()) {
      const Values rival = read_each(best_rival(record, measure, points.size()), measure.quantity);
      std::ranges::transform(own, rival, own.begin(), std::minus());
    }
    points.push_back(own);
  }
  return points;
}

/// The worst mean and the worst of each end, so that a line on an end holds at every point.
Estimate worst_mean(const Record& record, const Measure& measure) {
  std::vector<Estimate> points;
  for (const Values& values : values_by_point(record, measure)) points.push_back(estimate_mean(values));
  const auto worst = [&](double Estimate::* part) {
    const auto badness = [&](const Estimate& point) { return measure.quantity.sign() * (point.*part); };
    return std::ranges::max(points, is_below, badness).*part;
  };
  return {worst(&Estimate::value), worst(&Estimate::low), worst(&Estimate::high)};
}

Estimate invariant(const Record& record, const Measure& measure) {
  const Quantity peak{measure.quantity.text, Quantity::Reading::peak};
  Values values;
  for (const Point* point : record.study().find(measure.of)) {
    auto groups = record.trials(*point);
    groups.push_back(record.scores(*point));
    for (const auto& runs : groups) {
      for (const StudyRun* run : runs) values.push_back(run->divergence.empty() ? run->read(peak) : INFINITY);
    }
  }
  return {std::ranges::max(values, is_below)};
}

Estimate basin(const Record& record, const Measure& measure) {
  const Quantity& quantity = measure.quantity;
  const Points curve =
      downhill(grid_curves(record, measure.of[0], quantity, measure.along, "").at(0), quantity);
  const double best = std::ranges::min(curve, {}, &Points::value_type::second).second;
  if (std::isnan(best)) return {};
  const double limit = std::min(best + measure.within, measure.ceiling);
  return {static_cast<double>(std::ranges::count_if(
      curve, [&](const auto& point) { return std::isfinite(point.second) && point.second <= limit; }))};
}

/// One run's evaluations; or, where the arm sweeps the length of its runs, their ends. A diverged run has none.
Points learning_curve(const Record& record, const Measure& measure, std::size_t seed) {
  const std::vector<const Point*> points = record.study().find(measure.of);
  Points curve;
  for (const Point* point : points) {
    const StudyRun& run = *record.scores(*point)[seed];
    if (!run.divergence.empty()) continue;
    if (points.size() > 1) {
      curve.emplace_back(run.setting(measure.along), run.read(measure.quantity));
      continue;
    }
    for (const Metrics& evaluation : run.history)
      curve.emplace_back(evaluation["step"], run.at(evaluation, measure.quantity));
  }
  std::ranges::sort(curve, {}, &Points::value_type::first);
  return curve;
}

/// To a level; or to the rival's last value on the same seed, as a share of the rival's steps.
Estimate steps(const Record& record, const Measure& measure) {
  const Study& study = record.study();
  Values values;
  for (std::size_t seed = 0; seed < study.arm_of(*study.find(measure.of)[0]).seeds.size(); ++seed) {
    double level = measure.level, unit = 1;
    if (!measure.against.empty()) {
      const StudyRun& rival = *best_rival(record, measure, 0)[seed];
      level = rival.read(measure.quantity);
      unit = rival.setting("steps");
    }
    const Points curve = downhill(learning_curve(record, measure, seed), measure.quantity);
    values.push_back(std::isfinite(level) ? first_down_to(curve, measure.quantity.sign() * level) / unit : NAN);
  }
  return estimate_mean(values);
}

/// In octaves of the best value for each octave of the other setting.
Estimate drift(const Record& record, const Measure& measure) {
  Points best;
  for (auto [size, curve] :
       grid_curves(record, measure.of[0], measure.quantity, measure.along, measure.across)) {
    for (auto& point : curve) point.first = std::log2(point.first);
    best.emplace_back(std::log2(size), lowest_at(downhill(curve, measure.quantity)));
  }
  return estimate_slope(best);
}

}  // namespace

Values read_each(const std::vector<const StudyRun*>& runs, const Quantity& quantity) {
  Values values;
  values.reserve(runs.size());
  for (const StudyRun* run : runs) values.push_back(run->read(quantity));
  return values;
}

Points downhill(Points curve, const Quantity& quantity) {
  for (auto& point : curve) point.second *= quantity.sign();
  return curve;
}

Values paired_differences(const Record& record, const Measure& measure) {
  return std::ranges::max(values_by_point(record, measure), is_below,
                          [&](const Values& values) { return measure.quantity.sign() * mean_of(values); });
}

std::map<double, Points> grid_curves(const Record& record, const std::string& arm, const Quantity& quantity,
                                     const std::string& along, const std::string& across) {
  std::map<std::pair<double, double>, double> best;
  for (const Point* point : record.study().find({arm})) {
    for (const auto& runs : record.trials(*point)) {
      const std::pair place(across.empty() ? 0 : runs[0]->setting(across), runs[0]->setting(along));
      const double value = quantity.sign() * mean_badness(runs, quantity);
      if (!best.contains(place) || quantity.sign() * (value - best[place]) < 0) best[place] = value;
    }
  }
  std::map<double, Points> curves;
  for (const auto& [place, value] : best) curves[place.first].emplace_back(place.second, value);
  return curves;
}

Estimate estimate(const Record& record, const Measure& measure) {
  switch (measure.kind) {
    case Measure::Kind::mean:
    case Measure::Kind::paired: return worst_mean(record, measure);
    case Measure::Kind::invariant: return invariant(record, measure);
    case Measure::Kind::basin: return basin(record, measure);
    case Measure::Kind::steps: return steps(record, measure);
    case Measure::Kind::drift: return drift(record, measure);
  }
  return {};
}

}  // namespace gyre::lab
