#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "core/random.hpp"
#include "kernels/view.hpp"

namespace gyre::kernels::parity {

enum class Layout : std::uint8_t { dense, padded_rows, padded_columns };

struct OperandSpec {
  Index rows, cols;
  DType dtype = DType::f32;
  Layout layout = Layout::padded_rows;
  Index count = 1;
  /// Elements start as N(mean, deviation²).
  float deviation = 1, mean = 0;
};

/// Seeded operands that are misaligned and surrounded by NaN: a stray read spoils a result, and a stray write
/// shows.
class Operands {
 public:
  View input(const OperandSpec& spec) { return add(spec, false); }
  View output(const OperandSpec& spec) { return add(spec, true); }
  float* input_row(Index size) { return input({1, size}).at<float>(0, 0); }
  float* output_row(Index size) { return output({1, size}).at<float>(0, 0); }
  /// In [0, limit).
  const std::int32_t* ids(Index count, Index limit);
  /// Notes the contents of the inputs as they are now, after a case has prepared some of them itself.
  void freeze();

  /// Throws Error if anything but an output's elements has changed.
  std::vector<std::vector<float>> collect_outputs() const;

 private:
  struct Operand {
    Tensor memory, original;
    View view;
    bool is_output;
  };

  View add(const OperandSpec& spec, bool is_output);

  std::vector<Operand> operands_;
  std::deque<std::vector<std::int32_t>> ids_;
};

}  // namespace gyre::kernels::parity
