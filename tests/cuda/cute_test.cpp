#include <gtest/gtest.h>

#include <bit>

#include "kernels/cuda/boxes.hpp"
#include "tests/cuda/twin/hopper_layouts.hpp"

// The twin and the kernels could agree on a wrong layout. CuTe, NVIDIA's own description of each instruction,
// is the independent witness.

#ifdef GYRE_HAS_CUTE

// On the host, a pointer's value stands for its address in shared memory.
#define CUTE_CVTA_GENERIC_TO_SHARED_ACTIVATED 1
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): CUDA's name.
#define __cvta_generic_to_shared reinterpret_cast<std::uintptr_t>

// Only these, in this order: all of CuTe takes much longer to compile and to lint.
// clang-format off
#include <cute/tensor_impl.hpp>
#include <cute/swizzle_layout.hpp>
#include <cute/pointer_flagged.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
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

TEST(CudaLayouts, WgmmaSumsAgreeWithCute) {
  const cute::GMMA::CLayout_64xN<256> sums;
  EXPECT_EQ(disagreements(sums, by_columns(wgmma_sums, 64)), 0);
  EXPECT_GT(disagreements(sums, by_columns(mma_sums, 64)), 0);
}

/// Four boxes side by side, as a right operand: CuTe's descriptors are the kernels', and each element lies
/// where the twin's box copy writes it and its wgmma reads it.
template <cute::GMMA::Major major, class Order>
void expect_boxes_as_in_cute(Order order) {
  using cute::_16, cute::_256, cute::_64, cute::bfloat16_t, kernels::cuda::box_bytes,
      kernels::cuda::box_row_bytes;
  constexpr bool transposed = static_cast<bool>(major);  // It is wgmma's own flag.
  constexpr std::uintptr_t start = 179 * 1024;
  const auto layout =
      tile_to_shape(cute::GMMA::Layout_SW128_Atom<bfloat16_t, major>{}, cute::Shape<_256, _64>{}, order);
  const auto boxes = make_tensor(cute::make_smem_ptr(std::bit_cast<bfloat16_t*>(start)), layout);

  for (int depth = 0; depth < 64; ++depth) {
    const std::uint64_t descriptor = kernels::cuda::box_descriptor(start, depth / 16 * 16, transposed);
    const auto terms = local_tile(boxes, cute::Shape<_256, _16>{}, cute::make_coord(0, depth / 16));
    ASSERT_EQ(descriptor, cute::GMMA::make_gmma_desc<major>(terms).desc_) << depth;
    for (int outer = 0; outer < 256; ++outer) {
      const auto address = reinterpret_cast<std::uintptr_t>(&boxes(outer, depth));
      const int row = transposed ? depth : outer % 64, col = transposed ? outer % 64 : depth;
      ASSERT_EQ(swizzled(start + outer / 64 * box_bytes + row * box_row_bytes + 2 * col), address);
      ASSERT_EQ(Descriptor(descriptor).address(outer, depth % 16, transposed), address);
    }
  }
}

TEST(CudaLayouts, BoxesAndDescriptorsAgreeWithCute) {
  expect_boxes_as_in_cute<cute::GMMA::Major::K>(cute::Step<cute::_1, cute::_2>{});
  expect_boxes_as_in_cute<cute::GMMA::Major::MN>(cute::Step<cute::_2, cute::_1>{});
}

}  // namespace
}  // namespace gyre::twin

#else

TEST(CudaLayouts, AgreeWithCute) {
  GTEST_SKIP() << "needs the CUDA toolkit, and CUTLASS's headers in CMAKE_PREFIX_PATH";
}

#endif
