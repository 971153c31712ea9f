#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/types.hpp"

// What people read: numbers, tables, and progress on standard error.

namespace gyre::lab {

/// As in "1,115,345".
std::string format_count(Index count);
/// As in "9.1 GB".
std::string format_bytes(double bytes);
/// As in "1:07" or "2:01:07".
std::string format_duration(double seconds);

/// As one word of a command that the user may paste into a shell.
std::string shell_word(std::string_view text);

/// A header row, then the others.
using Table = std::vector<std::vector<std::string>>;
/// The first column to the left, and the others to the right.
std::string format_table(const Table& table);

/// A rank other than the first shows nothing: no lines, no progress and no result.
void set_silent(bool silent);
bool is_silent();

/// One line on standard error.
void tell(std::string_view line);

/// A bar with speed and time left on a terminal; elsewhere, a plain line now and then.
class Progress {
 public:
  /// The work goes from step `first` to step `last`.
  Progress(Index first, Index last, Index items_per_step, const char* items = "tokens");
  ~Progress();

  /// `state` is a few words, such as the loss.
  void advance(Index step, std::string_view state);
  /// For steps that differ in cost: the time left, in place of what the steps so far suggest.
  void expect(double seconds_left) { end_ = seconds() + seconds_left; }
  /// A line that stays, above the bar.
  void note(std::string_view line);
  double seconds() const;

 private:
  void draw_bar() const;
  void erase_bar() const;

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Index first_, last_, items_per_step_;
  const char* items_;
  bool on_terminal_;
  double shown_at_ = 0;
  double share_done_ = 0;
  std::optional<double> end_;
  std::string status_;
};

}  // namespace gyre::lab
