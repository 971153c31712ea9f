#pragma once

#include "kernels/view.hpp"

// On Hopper, operands come into shared memory as boxes of 64×64 bf16. A row takes 128 bytes, and its 16-byte
// piece p lies at place p xor (row mod 8).

namespace gyre::kernels::cuda {

constexpr int box_side = 64;
constexpr int box_row_bytes = box_side * sizeof(BFloat16), box_bytes = box_side * box_row_bytes;

/// Tells the copy engine how matrices lie, and how to cut boxes from them.
struct alignas(128) TensorMap {
  std::byte opaque[128];
};

/// For bf16 matrices with contiguous rows, whose data and other strides are multiples of 16 bytes, and of which
/// no two rows overlap. What a box has outside them is 0. Implemented with runtime.hpp.
TensorMap tensor_map(const View& matrices);

/// wgmma's descriptor of the 16 terms from `depth`, in boxes that follow each other from an address in shared
/// memory. A box is [outer][depth], or [depth][outer] if transposed.
constexpr std::uint64_t box_descriptor(std::uint32_t address, int depth, bool transposed) {
  constexpr std::uint64_t to_next_8_rows = 8 * box_row_bytes, swizzle_128_bytes = 1;
  const std::uint32_t start = address + depth * (transposed ? box_row_bytes : sizeof(BFloat16));
  const std::uint64_t to_next_columns = transposed ? box_bytes : 16;
  return (start & 0x3FFFFU) / 16 | to_next_columns / 16 << 16 | to_next_8_rows / 16 << 32 |
         swizzle_128_bytes << 62;
}

}  // namespace gyre::kernels::cuda
