#include "lab/report/plot.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/types.hpp"
#include "lab/support/process.hpp"

namespace gyre::lab {
namespace {

constexpr const char* common_settings = R"(
set encoding utf8
set border 3 linecolor rgb '#9aa3af'
set tics nomirror out scale 0.5 textcolor rgb '#566070'
set grid ytics linetype 1 linecolor rgb '#e8ebf0'
set format xy '%g'
set key outside right top Left reverse samplen 1.5 spacing 1.2 textcolor rgb '#1c2330'
)";

/// In the order of Curve::Style.
constexpr std::array curve_styles{"lines linewidth 2.4",
                                  "lines linewidth 1.4 dashtype (4,6)",
                                  "linespoints linewidth 2 pointtype 7 pointsize 0.6",
                                  "points pointtype 7 pointsize 0.9",
                                  "points pointtype 6 pointsize 0.7",
                                  "filledcurves closed fillstyle transparent solid 0.2 noborder"};

/// Between single quotes, gnuplot expands no backtick, macro or escape.
std::string quoted(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == '\''; }, ' ');
  return "'" + text + "'";
}

struct Range {
  double low = INFINITY, high = -INFINITY;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

/// Ranges of our own, because gnuplot's collapse on a single point or a flat curve.
std::string axis(char name, Range range, bool is_logarithmic) {
  if (is_logarithmic && range.low > 0) {
    const char* ticks = range.high < 30 * range.low ? "2" : "10";
    return fmt::format("set logscale {0} {1}\nunset m{0}tics\nset {0}range [{2:e}:{3:e}]\n", name, ticks,
                       range.low / 1.3, range.high * 1.3);
  }
  const double margin = std::max({0.06 * (range.high - range.low), 0.01 * std::abs(range.high), 1e-3});
  return fmt::format("set {}range [{:e}:{:e}]\n", name, range.low - margin, range.high + margin);
}

std::string horizontal_axis(const Plot& plot) {
  Range range;
  for (const Curve& curve : plot.curves) {
    for (const auto& point : curve.points) range.include(point.first);
  }
  if (plot.across != Plot::Across::steps) return axis('x', range, plot.across == Plot::Across::logarithmic);
  const double last_step = std::max(range.high, 1.0);
  const double decade = std::pow(10, std::floor(std::log10(std::max(last_step / 3, 1.0))));
  const double ticks = last_step / decade;
  return fmt::format("set format x '%.0f'\nset xrange [0:{:e}]\nset xtics {:e}\n", last_step,
                     decade * (ticks > 12  ? 5
                               : ticks > 6 ? 2
                                           : 1));
}

std::string vertical_axis(const std::vector<Plot>& panels) {
  const Plot& first = panels.front();
  if (!first.rows.empty()) {
    std::vector<std::string> ticks(first.rows.size());
    for (std::size_t i = 0; i < ticks.size(); ++i) ticks[i] = fmt::format("{} -{}", quoted(first.rows[i]), i);
    return fmt::format("set yrange [{}:0.5]\nset ytics ({})\n", 0.5 - first.rows.size(), fmt::join(ticks, ","));
  }
  Range range;
  for (const Plot& plot : panels) {
    for (const Curve& curve : plot.curves) {
      for (const auto& point : curve.points) range.include(std::min(point.second, plot.top));
    }
  }
  return axis('y', range, first.is_logarithmic);
}

/// The part of a band's outline that is not above `top`. Gnuplot's own clipping can give it false corners.
Curve cut_at(double top, const Curve& band) {
  Curve cut{band.colour, band.style};
  auto last = band.points.back();
  for (const auto& point : band.points) {
    if ((last.second > top) != (point.second > top)) {
      const double share = (top - last.second) / (point.second - last.second);
      cut.points.emplace_back(std::lerp(last.first, point.first, share), top);
    }
    if (point.second <= top) cut.points.push_back(point);
    last = point;
  }
  return cut;
}

std::string panel(const Plot& plot, bool has_legend) {
  std::vector<std::string> curves;
  std::string data;
  for (const Curve& whole : plot.curves) {
    const Curve curve = whole.style == Curve::Style::band ? cut_at(plot.top, whole) : whole;
    if (curve.points.empty()) continue;
    const Curve::Style lone = curve.style == Curve::Style::dashed ? Curve::Style::rings : Curve::Style::dots;
    curves.push_back(fmt::format("'-' with {} linecolor rgb {} title {}",
                                 curve_styles[static_cast<int>(curve.points.size() == 1 ? lone : curve.style)],
                                 quoted(curve.colour), quoted(has_legend ? curve.label : "")));
    for (const auto& [x, y] : curve.points) data += fmt::format("{} {}\n", x, y);
    data += "e\n";
  }
  return fmt::format(
      "set title {} offset 0,-0.6\nset xlabel {} textcolor rgb '#566070' offset 0,0.4\n"
      "set ylabel {} textcolor rgb '#566070'\n{}plot {}\n{}",
      quoted(plot.title), quoted(plot.x_label), quoted(plot.y_label), horizontal_axis(plot),
      fmt::join(curves, ", "), data);
}

/// Browsers would show gnuplot's own names for the picture and its curves as tooltips.
std::string without_titles(std::string_view svg) {
  constexpr std::string_view opening = "<title>", closing = "</title>";
  std::string kept;
  for (auto end = svg.find(closing); end != std::string::npos; end = svg.find(closing)) {
    kept += svg.substr(0, svg.rfind(opening, end));
    svg.remove_prefix(end + closing.size());
  }
  return kept.append(svg);
}

}  // namespace

std::optional<std::string> draw(const std::vector<Plot>& panels, Picture picture) {
  const Plot& first = panels.front();
  const bool has_names =
      !first.rows.empty() || !std::ranges::all_of(first.curves, &std::string::empty, &Curve::label);
  const Index count = std::ssize(panels), columns = std::min<Index>(count, 3), rows = (count + 2) / 3;
  const Index width = count > 1 ? 360 * columns : has_names ? 720 : 520;
  const Index height = first.rows.empty() ? 320 * rows : 90 + 36 * std::ssize(first.rows);
  std::string script =
      picture == Picture::svg
          ? fmt::format("set terminal svg size {},{} dynamic font 'sans-serif,{}' noenhanced rounded", width,
                        height, has_names && count == 1 ? 16 : 13)
          : fmt::format(
                "set terminal pngcairo size {},{} font 'sans-serif,9' fontscale 1.5 linewidth 1.2 "
                "pointscale 1.5 noenhanced rounded",
                width * 3 / 2, height * 3 / 2);
  script += common_settings + vertical_axis(panels);
  if (count > 1) {
    // A blank title makes room for the legend above the panels, where it covers no curve.
    script += fmt::format(
        "set key at screen 0.5,0.995 center top vertical maxrows 2\nset multiplot layout {},{} title ' '\n",
        rows, columns);
  }
  for (const Plot& plot : panels) script += panel(plot, &plot == &first);

  const ProgramResult gnuplot = Program({"gnuplot", "--default-settings"}, script + "unset multiplot\n").wait();
  const auto start = picture == Picture::svg ? gnuplot.output.find("<svg") : 0;
  if (gnuplot.status != 0 || start == std::string::npos) return std::nullopt;
  return picture == Picture::svg ? without_titles(gnuplot.output.substr(start)) : gnuplot.output;
}

}  // namespace gyre::lab
