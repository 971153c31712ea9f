#pragma once

#include <array>

namespace gyre::lab {

/// One for each run, in turn.
inline constexpr std::array run_colours = {"#2563eb", "#ea580c", "#059669", "#c026d3",
                                           "#ca8a04", "#0891b2", "#dc2626", "#475569"};

inline constexpr const char* report_style = R"(
body { margin: 0; background: #f5f6f8; color: #1c2330; font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 1120px; margin: 0 auto; padding: 36px 20px 56px; }
h1 { margin: 0; font-size: 28px; letter-spacing: -0.02em; }
h2 { margin: 32px 0 12px; font-size: 18px; }
h3 { margin: 0; font-size: 15px; }
p { margin: 2px 0 8px; color: #566070; }
figure p { font-size: 13px; }
.card, figure, details { margin: 0 0 12px; padding: 14px 18px; background: #fff; border: 1px solid #e2e6ec;
  border-radius: 10px; overflow-x: auto; }
.plots { display: grid; gap: 14px; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); }
figure { margin: 0; }
svg { display: block; width: 100%; height: auto; }
.legend { display: flex; flex-wrap: wrap; gap: 0 16px; font-size: 13px; overflow-wrap: anywhere; }
.swatch { display: inline-block; width: 10px; height: 10px; margin-right: 7px; border-radius: 50%; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 7px 10px; text-align: right; }
th:first-child, td:first-child { text-align: left; }
th { color: #566070; font-size: 13px; font-weight: 600; vertical-align: bottom; }
td { border-top: 1px solid #eceff3; }
summary { cursor: pointer; font-weight: 600; }
details table { margin-top: 8px; font-size: 13px; }
)";

}  // namespace gyre::lab
