#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gyre::lab {

struct Curve {
  /// As "#RRGGBB".
  std::string colour;
  bool dashed = false;
  std::vector<std::pair<double, double>> points;
};

/// An svg element of curves against the step, drawn by gnuplot; nothing if that is missing or fails. Only
/// numbers and colours reach gnuplot, so no name can become one of its commands. The scale is logarithmic if it
/// may be and a curve would otherwise end flat on the axis.
std::optional<std::string> plot_svg(const std::vector<Curve>& curves, bool may_use_log_scale);

}  // namespace gyre::lab
