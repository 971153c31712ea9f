#include "lab/report/html.hpp"

#include <fmt/core.h>

#include <array>

namespace gyre::lab {
namespace {

constexpr const char* style = R"(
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
.prose { max-width: 820px; }
.wide { grid-column: 1 / -1; }
.claims td, .claims th { text-align: left; vertical-align: top; }
.claims code { display: block; font-size: 12px; white-space: nowrap; }
summary { cursor: pointer; font-weight: 600; }
details table { margin-top: 8px; font-size: 13px; }
)";

}  // namespace

const char* colour_of(std::size_t position) {
  constexpr std::array colours{"#2563eb", "#ea580c", "#059669", "#c026d3",
                               "#ca8a04", "#0891b2", "#dc2626", "#475569"};
  return colours[position % colours.size()];
}

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool is_markup = std::string_view("&<>\"'").contains(letter);
    html += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

std::string html_table(const Table& table) {
  std::string html = "<table>\n";
  for (const auto& row : table) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}>{1}</{0}>", &row == table.data() ? "th" : "td", cell);
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string html_page(std::string_view kind, std::string_view title, std::string_view body) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Gyre: {0}</title>
<style>{1}</style>
</head>
<body><main>
<p>{2}</p>
<h1>{0}</h1>
{3}</main></body>
</html>
)",
                     escaped(title), style, kind, body);
}

}  // namespace gyre::lab
