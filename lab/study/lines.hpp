#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lab/study/statistics.hpp"

// A claim's pass lines, such as "PASS if gap.high < 0 and norm <= 1".

namespace gyre::lab {

/// By the name of their measure.
using Estimates = std::map<std::string, Estimate>;

class PassLine {
 public:
  /// Refuses a text that is no line.
  explicit PassLine(std::string text);

  const std::string& text() const { return text_; }
  const std::string& verdict() const { return verdict_; }
  bool has_conditions() const { return !conditions_.empty(); }
  /// The measures that it reads, in order.
  std::vector<std::string> measures() const;
  bool reads_interval_of(const std::string& measure) const;

  enum class Answer : std::uint8_t { no, yes, unknown };
  /// Unknown if no condition fails, but one reads a figure that is not a number.
  Answer holds(const Estimates& estimates) const;

 private:
  /// A number, or a part of a measure.
  struct Operand {
    explicit Operand(std::string_view word);
    double in(const Estimates& estimates) const;

    double number = NAN;
    std::string measure;
    double Estimate::* part = &Estimate::value;
  };
  struct Condition {
    Operand left;
    std::string relation;
    Operand right;
  };

  std::string text_, verdict_;
  std::vector<Condition> conditions_;
};

/// That of the first line that holds, and UNDECIDED if one before it cannot be told. The last has no
/// conditions.
std::string verdict_of(const std::vector<PassLine>& lines, const Estimates& estimates);

}  // namespace gyre::lab
