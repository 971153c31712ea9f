#pragma once

#include <string>
#include <vector>

#include "core/types.hpp"

// A corpus that attention must solve: each line ends with a letter that appeared once, near its start.
//
//   0042 key=c not=f the river bends, a bell rings, dust settles; answer=c

namespace gyre::lab {

enum class CopyKeys : std::uint8_t {
  random,   ///< The key and the distractor are drawn independently.
  cycling,  ///< Both follow from the line's number, so the answer can be had without copying.
};

struct CopyTask {
  static constexpr Index context = 96;

  Index lines = 512;
  CopyKeys keys = CopyKeys::random;
  /// How many times an answer letter counts in the training loss.
  double answer_weight = 1;

  /// ASCII, and the same for every seed.
  std::string text() const;
};

/// The offsets of the answer letters in part of such a text. A line that has lost its key is left out.
std::vector<Index> find_answers(std::string_view text);

}  // namespace gyre::lab
