#pragma once

// Which element of a matrix each lane holds, from the PTX manual. Values are numbered through a lane's
// registers, the low half of each first.

namespace gyre::twin {

struct Element {
  int row, col;
};

/// mma.m16n8k16: a is 16×16, b is 16×8, and the sums are 16×8.
constexpr Element mma_a(int lane, int value) {
  return {lane / 4 + value / 2 % 2 * 8, lane % 4 * 2 + value % 2 + value / 4 * 8};
}
constexpr Element mma_b(int lane, int value) { return {lane % 4 * 2 + value % 2 + value / 2 * 8, lane / 4}; }
constexpr Element mma_sums(int lane, int value) { return {lane / 4 + value / 2 * 8, lane % 4 * 2 + value % 2}; }

/// ldmatrix.x4: the row is the lane that gave its address.
constexpr Element ldmatrix_source(int lane, int value, bool transposed) {
  const int first_row = value / 2 * 8, across = lane / 4, along = lane % 4 * 2 + value % 2;
  return transposed ? Element{first_row + along, across} : Element{first_row + across, along};
}

}  // namespace gyre::twin
