#pragma once

#include "core/file.hpp"
#include "core/random.hpp"

namespace gyre::test {

inline std::string idx_file(const std::vector<std::uint32_t>& sizes, const std::string& elements) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + elements;
}

/// PREFIX-images-idx3-ubyte and its labels: noisy 3 × 4 images, in which the label's row is bright.
inline void write_idx_pair(const std::string& prefix, std::uint32_t count) {
  std::string pixels, labels;
  for (Index i = 0; i < count; ++i) {
    labels += static_cast<char>(i % 3);
    for (Index j = 0; j < 12; ++j)
      pixels += static_cast<char>(Random(count).below(100, 12 * i + j) + (j / 4 == i % 3 ? 150 : 0));
  }
  write_file(prefix + "-images-idx3-ubyte", idx_file({count, 3, 4}, pixels));
  write_file(prefix + "-labels-idx1-ubyte", idx_file({count}, labels));
}

}  // namespace gyre::test
