#include <gtest/gtest.h>

#include "tests/cuda/twin/layouts.hpp"

// The twin and the kernels could agree on a wrong layout. CuTe, NVIDIA's own description of each instruction,
// is the independent witness.

#ifdef GYRE_HAS_CUTE

// clang-format off: CuTe's other headers need this one first.
#include <cute/tensor.hpp>
// clang-format on

namespace gyre::twin {
namespace {

/// How many of a layout's (thread, value) pairs it places elsewhere than `position` does.
template <class Layout, class Position>
int disagreements(Layout layout, const Position& position) {
  int count = 0;
  for (int thread = 0; thread < cute::size<0>(layout); ++thread) {
    for (int value = 0; value < cute::size<1>(layout); ++value)
      count += layout(thread, value) != position(thread, value);
  }
  return count;
}

/// CuTe numbers a tile's elements down its columns.
auto by_columns(Element (*element)(int, int), int rows) {
  return [=](int thread, int value) { return element(thread, value).row + rows * element(thread, value).col; };
}

TEST(CudaLayouts, MmaAgreesWithCute) {
  using Traits = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  // CuTe describes b by its transpose.
  const auto b_transposed = [](int lane, int value) {
    return Element{mma_b(lane, value).col, mma_b(lane, value).row};
  };
  EXPECT_EQ(disagreements(Traits::ALayout{}, by_columns(mma_a, 16)), 0);
  EXPECT_EQ(disagreements(Traits::BLayout{}, by_columns(b_transposed, 8)), 0);
  EXPECT_EQ(disagreements(Traits::CLayout{}, by_columns(mma_sums, 16)), 0);
  EXPECT_GT(disagreements(Traits::BLayout{}, by_columns(mma_b, 8)), 0);
}

TEST(CudaLayouts, LdmatrixAgreesWithCute) {
  // CuTe counts bits, through the rows that the lanes point to.
  const auto bit_of = [](bool transposed) {
    return [=](int lane, int bit) {
      const Element source = ldmatrix_source(lane, bit / 16, transposed);
      return source.row * 128 + source.col * 16 + bit % 16;
    };
  };
  const cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>::DstLayout plain;
  const cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>::DstLayout transposed;
  EXPECT_EQ(disagreements(plain, bit_of(false)), 0);
  EXPECT_EQ(disagreements(transposed, bit_of(true)), 0);
  EXPECT_GT(disagreements(plain, bit_of(true)), 0);
}

}  // namespace
}  // namespace gyre::twin

#else

TEST(CudaLayouts, AgreeWithCute) {
  GTEST_SKIP() << "needs the CUDA toolkit, and CUTLASS's headers in CMAKE_PREFIX_PATH";
}

#endif
