#include "lab/data/copy_task.hpp"

#include <fmt/core.h>

#include <array>

#include "core/random.hpp"

namespace gyre::lab {
namespace {

constexpr Index letters = 8;
constexpr std::string_view key_label = "key=", answer_label = "answer=";
// Their lengths differ, so the key is at no fixed distance from the answer.
constexpr std::array phrases = {"the river bends",     "a bell rings",      "dust settles",
                                "the wheel turns on",  "rain falls softly", "a lamp is lit",
                                "the tide comes back", "owls keep watch"};

}  // namespace

std::string CopyTask::text() const {
  std::string corpus;
  for (Index line = 0; line < lines; ++line) {
    const Random random = Random().fork("copy task").fork(line);
    const auto letter = [&](Index draw) {
      const Index choice =
          keys == CopyKeys::cycling ? (line + 3 * draw) % letters : random.below(letters, draw);
      return static_cast<char>('a' + choice);
    };
    const auto phrase = [&](Index draw) { return phrases[random.below(std::ssize(phrases), draw)]; };
    corpus += fmt::format("{:04} {}{} not={} {}, {}, {}; {}{}\n", line, key_label, letter(0), letter(1),
                          phrase(2), phrase(3), phrase(4), answer_label, letter(0));
  }
  return corpus;
}

std::vector<Index> find_answers(std::string_view text) {
  std::vector<Index> answers;
  for (auto label = text.find(answer_label, text.find(key_label)); label != std::string_view::npos;
       label = text.find(answer_label, label + 1)) {
    if (const auto letter = label + answer_label.size(); letter < text.size()) answers.push_back(letter);
  }
  return answers;
}

}  // namespace gyre::lab
