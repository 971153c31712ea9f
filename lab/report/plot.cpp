#include "lab/report/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "lab/support/process.hpp"

namespace gyre::lab {
namespace {

constexpr const char* style = R"(
set terminal svg size 520,320 dynamic font 'sans-serif,13' rounded
set border 3 linecolor rgb '#9aa3af'
set tics nomirror out scale 0.5 textcolor rgb '#566070'
set grid ytics linetype 1 linecolor rgb '#e8ebf0'
set xlabel 'step' textcolor rgb '#566070' offset 0,0.4
set format x '%.0f'
set format y '%g'
set lmargin 7
unset key
)";

/// Ranges of our own, because gnuplot's collapse on a single point or a flat curve.
std::string axes(const std::vector<Curve>& curves, bool may_use_log_scale) {
  double last_step = 1, low = INFINITY, high = -INFINITY, lowest_end = INFINITY;
  for (const Curve& curve : curves) {
    lowest_end = std::min(lowest_end, curve.points.back().second);
    for (const auto& [step, value] : curve.points) {
      last_step = std::max(last_step, step);
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  const double decade = std::pow(10, std::floor(std::log10(std::max(last_step / 3, 1.0))));
  const double ticks = last_step / decade;
  const double spacing = decade * (ticks > 12 ? 5 : ticks > 6 ? 2 : 1);
  const std::string x = fmt::format("set xrange [0:{:e}]\nset xtics {:e}\n", last_step, spacing);
  if (may_use_log_scale && low > 0 && high > 20 * lowest_end) {
    return x + fmt::format("set logscale y\nunset mytics\nset yrange [{:e}:{:e}]\n", low / 1.3, high * 1.3);
  }
  const double margin = std::max({0.06 * (high - low), 0.01 * std::abs(high), 1e-3});
  return x + fmt::format("set yrange [{:e}:{:e}]\n", low - margin, high + margin);
}

/// Browsers would show gnuplot's own names for the picture and its curves as tooltips.
std::string without_titles(std::string svg) {
  constexpr std::string_view opening = "<title>", closing = "</title>";
  for (auto end = svg.find(closing); end != std::string::npos; end = svg.find(closing)) {
    const auto start = svg.rfind(opening, end);
    svg.erase(start, end + closing.size() - start);
  }
  return svg;
}

}  // namespace

std::optional<std::string> plot_svg(const std::vector<Curve>& curves, bool may_use_log_scale) {
  std::string command, data;
  for (const Curve& curve : curves) {
    command += fmt::format(
        "{} '-' with {} linewidth {} dashtype {} linecolor rgb '{}'", command.empty() ? "plot" : ",",
        curve.points.size() == 1 ? fmt::format("points pointtype {}", curve.dashed ? 6 : 7) : "lines",
        curve.dashed ? 1.4 : 2.4, curve.dashed ? "(4,6)" : "solid", curve.colour);
    for (const auto& [step, value] : curve.points) data += fmt::format("{} {}\n", step, value);
    data += "e\n";
  }
  const ProgramResult gnuplot = Program({"gnuplot", "--default-settings"},
                                        style + axes(curves, may_use_log_scale) + command + "\n" + data)
                                    .wait();
  const auto start = gnuplot.output.find("<svg");
  if (gnuplot.status != 0 || start == std::string::npos) return std::nullopt;
  return without_titles(gnuplot.output.substr(start));
}

}  // namespace gyre::lab
