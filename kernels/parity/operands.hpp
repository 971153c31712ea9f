#pragma once

#include <cstdint>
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

/// Whether operands and their padded rows start on 16 bytes, as a GPU's fast paths need.
enum class Alignment : std::uint8_t { odd, vector };

/// Seeded operands that are surrounded by NaN: a stray read spoils a result, and a stray write shows.
class Operands {
 public:
  explicit Operands(Device device = Device::cpu, Alignment alignment = Alignment::odd)
      : device_(device), alignment_(alignment) {}

  Device device() const { return device_; }

  View input(const OperandSpec& spec) { return add(spec, false); }
  /// Inputs with values that a case has prepared on the host.
  View input_from(const View& values);
  float* input_row_from(const float* values, Index size);
  View output(const OperandSpec& spec) { return add(spec, true); }
  float* input_row(Index size) { return input({1, size}).at<float>(0, 0); }
  float* output_row(Index size) { return output({1, size}).at<float>(0, 0); }
  /// In [0, limit).
  const std::int32_t* ids(Index count, Index limit);

  /// Throws Error if anything but an output's elements has changed.
  std::vector<std::vector<float>> collect_outputs() const;

 private:
  struct Operand {
    /// On the device, and as it began on the host.
    Tensor memory, original;
    /// Of `original`.
    View view;
    bool is_output;
  };

  View add(const OperandSpec& spec, bool is_output, const View& values = {});

  Device device_;
  Alignment alignment_;
  std::vector<Operand> operands_;
  std::vector<Tensor> ids_;
};

}  // namespace gyre::kernels::parity
