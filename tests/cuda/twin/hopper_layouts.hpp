#pragma once

#include <cstdint>

#include "tests/cuda/twin/layouts.hpp"

// Where Hopper's instructions find their elements, from the PTX manual.

namespace gyre::twin {

/// wgmma.m64nNk16: the sums of one of a warpgroup's threads.
constexpr Element wgmma_sums(int thread, int value) {
  const Element in_warp = mma_sums(thread % 32, value % 4);
  return {thread / 32 * 16 + in_warp.row, value / 4 * 8 + in_warp.col};
}

/// The 128-byte swizzle, which acts on addresses in shared memory.
constexpr std::uint32_t swizzled(std::uint32_t address) { return address ^ (address >> 3 & 0x70U); }

/// A matrix descriptor's fields, in bytes.
struct Descriptor {
  std::uint32_t start, leading_offset, stride_offset;
  /// Whether the rest of it asks for the 128-byte swizzle and nothing else.
  bool is_swizzled;

  constexpr explicit Descriptor(std::uint64_t bits)
      : start((bits & 0x3FFFU) * 16),
        leading_offset((bits >> 16 & 0x3FFFU) * 16),
        stride_offset((bits >> 32 & 0x3FFFU) * 16),
        is_swizzled((bits & ~0x3FFF'3FFF'3FFFULL) == 1ULL << 62) {}

  /// Of the bf16 in row `outer` of a, or column `outer` of b.
  constexpr std::uint32_t address(unsigned outer, unsigned depth, bool transposed) const {
    const unsigned line = transposed ? depth : outer, along = transposed ? outer : depth;
    return swizzled(start + line / 8 * stride_offset + line % 8 * 128 + along / 64 * leading_offset +
                    along % 64 * 2);
  }
};

}  // namespace gyre::twin
