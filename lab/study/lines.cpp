#include "lab/study/lines.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "core/error.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {

PassLine::Operand::Operand(std::string_view word) {
  if (std::isalpha(static_cast<unsigned char>(word.front())) == 0) {
    number = parse_number("a line's limit", word);
    return;
  }
  if (word.ends_with(".low")) part = &Estimate::low;
  if (word.ends_with(".high")) part = &Estimate::high;
  measure = part == &Estimate::value ? word : word.substr(0, word.rfind('.'));
}

double PassLine::Operand::in(const Estimates& estimates) const {
  return measure.empty() ? number : estimates.at(measure).*part;
}

PassLine::PassLine(std::string text) : text_(std::move(text)) {
  std::vector<std::string_view> words = split(text_, ' ');
  std::erase(words, "");
  const auto first = std::ranges::find(words, "if");
  verdict_ = fmt::format("{}", fmt::join(words.begin(), first, " "));
  const auto require_form = [&](bool condition) {
    require(condition, "a line must read like 'PASS if gap.high < 0 and norm <= 1', got '{}'", text_);
  };
  require_form(!verdict_.empty() && verdict_.find_first_of("<=>") == std::string::npos &&
               (words.end() - first) % 4 == 0);
  for (auto word = first; word != words.end(); word += 4) {
    require_form((word == first || *word == "and") &&
                 std::ranges::contains(split("< <= == >= >", ' '), word[2]));
    conditions_.push_back({Operand(word[1]), std::string(word[2]), Operand(word[3])});
  }
}

std::vector<std::string> PassLine::measures() const {
  std::vector<std::string> names;
  for (const Condition& condition : conditions_)
    names.insert(names.end(), {condition.left.measure, condition.right.measure});
  std::erase(names, "");
  return names;
}

bool PassLine::reads_interval_of(const std::string& measure) const {
  const auto reads = [&](const Operand& operand) {
    return operand.measure == measure && operand.part != &Estimate::value;
  };
  return std::ranges::any_of(conditions_,
                             [&](const Condition& each) { return reads(each.left) || reads(each.right); });
}

PassLine::Answer PassLine::holds(const Estimates& estimates) const {
  Answer answer = Answer::yes;
  for (const Condition& condition : conditions_) {
    const double left = condition.left.in(estimates), right = condition.right.in(estimates);
    const char found = left < right ? '<' : left > right ? '>' : '=';
    if (std::isunordered(left, right)) {
      answer = Answer::unknown;
    } else if (!condition.relation.contains(found)) {
      return Answer::no;
    }
  }
  return answer;
}

std::string verdict_of(const std::vector<PassLine>& lines, const Estimates& estimates) {
  const auto line = std::ranges::find_if(
      lines, [&](const PassLine& candidate) { return candidate.holds(estimates) != PassLine::Answer::no; });
  return line->holds(estimates) == PassLine::Answer::yes ? line->verdict() : "UNDECIDED";
}

}  // namespace gyre::lab
