#pragma once

#include <vector>

#include "kernels/fused_step.hpp"

// A polar step as a list of instructions, each of which computes one whole matrix, laid wide. The host writes
// the list, and the on-chip kernel follows it.

namespace gyre::kernels::cuda::polar {

/// The working matrices, those that gain most from shared memory first.
enum class Buffer : std::uint8_t { r, z, q, spare, x, next_x, basis, rounded, direction, none };
constexpr int buffer_count = static_cast<int>(Buffer::none);

constexpr bool is_square(Buffer buffer) { return buffer < Buffer::x; }

/// A buffer, with the dtype of what it holds for now.
struct Operand {
  Buffer buffer = Buffer::none;
  DType dtype = DType::f32;

  constexpr explicit operator bool() const { return buffer != Buffer::none; }
  bool operator==(const Operand&) const = default;
};

enum class Source : std::uint8_t {
  nothing,
  product,       ///< a·b, or a·bᵀ for a square result, which must be symmetric
  both_ways,     ///< a·bᵀ + b·aᵀ
  gradient,      ///< the gradient, after a frame's scales and the momentum
  basis,         ///< the frame's Q
  turned_frame,  ///< Q too, and the scales take their step
};

enum class Sink : std::uint8_t {
  buffers,
  descent,  ///< W ← keep·W − rate·result
  frame,    ///< Q ← result, and W ← diag(s)·Q
};

/// result = alpha·source + beta·addend + diagonal·I. The addend may be where the result goes; a and b may not.
struct Instruction {
  Source source = Source::nothing;
  Operand a, b, addend;
  Sink sink = Sink::buffers;
  Operand result, copy;
  /// Notes the result's norm, by which the next instruction may divide its addend.
  bool measures = false, normalizes = false;
  float alpha = 1, beta = 1, diagonal = 0;

  bool operator==(const Instruction&) const = default;
};

/// For Muon's rule or Dervish's.
std::vector<Instruction> program_of(const FusedStep& step);

}  // namespace gyre::kernels::cuda::polar
