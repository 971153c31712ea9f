#include "lab/support/terminal.hpp"

#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>

#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

bool shows_nothing = false;

/// Progress is a courtesy: a closed or full standard error must not end a run.
void show(const std::string& text) {
  if (!shows_nothing) std::fputs(text.c_str(), stderr);
}

Index terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string format_count(Index count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string format_bytes(double bytes) {
  for (const char* unit : {"bytes", "kB", "MB", "GB", "TB"}) {
    if (bytes < 999.5) return fmt::format("{:.3g} {}", bytes, unit);
    bytes /= 1000;
  }
  return fmt::format("{:.3g} PB", bytes);
}

std::string format_duration(double seconds) {
  const Index whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_./,=+:@").contains(letter);
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  return fmt::format("'{}'", fmt::join(split(text, '\''), R"('\'')"));
}

std::string format_table(const Table& table) {
  std::vector<std::size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

void set_silent(bool silent) { shows_nothing = silent; }

bool is_silent() { return shows_nothing; }

void tell(std::string_view line) { show(fmt::format("{}\n", line)); }

Progress::Progress(Index first, Index last, Index items_per_step, const char* items)
    : first_(first),
      last_(last),
      items_per_step_(items_per_step),
      items_(items),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() { erase_bar(); }

void Progress::advance(Index step, std::string_view state) {
  const double now = seconds();
  if (step <= first_ || now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;
  const double step_seconds = now / (step - first_);
  const double left = end_ ? std::max(*end_ - now, 0.0) : step_seconds * (last_ - step);
  share_done_ = end_ ? now / (now + left) : static_cast<double>(step) / last_;
  status_ =
      fmt::format("{:>{}}/{}  {}  {} {}/s  {} left", step, fmt::formatted_size("{}", last_), last_, state,
                  format_count(std::llround(items_per_step_ / step_seconds)), items_, format_duration(left));
  if (on_terminal_) return draw_bar();
  tell("step " + status_);
}

void Progress::note(std::string_view line) {
  erase_bar();
  tell(line);
  draw_bar();
  if (!on_terminal_) shown_at_ = seconds();
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Progress::draw_bar() const {
  if (!on_terminal_ || status_.empty()) return;
  // A line that wrapped could not be drawn over, so the bar gives way first, and then the text.
  constexpr Index room_for_text = 54;
  const Index columns = terminal_columns() - 1;
  const Index cells = std::clamp<Index>(columns - room_for_text, 0, 40);
  const Index filled = std::llround(share_done_ * cells);
  show(fmt::format("\r{:█<{}}{:░<{}} {:.{}}\033[K", "", filled, "", cells - filled, status_,
                   std::max<Index>(columns - cells - 1, 0)));
}

void Progress::erase_bar() const {
  if (on_terminal_) show("\r\033[K");
}

}  // namespace gyre::lab
