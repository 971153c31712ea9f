#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/runtime.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/expectations.hpp"

namespace gyre::test {
namespace {

using kernels::as_matrices;
namespace cuda = kernels::cuda;

class CudaGemm : public Cuda {};

TEST_F(CudaGemm, MatchesItsReference) { expect_parity(cases_of("gemm")); }

TEST_F(CudaGemm, MatchesTheCpuWhereBlocksTakeLargeTiles) {
  on_small_cards([] {
    expect_parity(kernels::parity::large_product_cases(cuda::properties().multiprocessors),
                  kernels::on(Device::cpu));
  });
}

/// a·b on the GPU, brought back.
Tensor product_of(const Tensor& a, const Tensor& b, bool symmetric) {
  const Tensor left = a.to(Device::cuda), right = b.to(Device::cuda);
  const Tensor c = left.empty_like({a.size(0), b.size(1)}, DType::f32);
  cuda::gemm({.c = as_matrices(c),
              .a = as_matrices(left),
              .b = as_matrices(right),
              .precision = DType::bf16,
              .symmetric = symmetric});
  return c.to(Device::cpu);
}

TEST_F(CudaGemm, GivesTheSameBitsEveryTimeFromASplitDepth) {
  const Tensor a = Random(1).normal({40, 2500}), b = Random(2).normal({2500, 70});
  const Tensor first = product_of(a, b, false);
  in_each_order([&] { EXPECT_TRUE(same_bits(product_of(a, b, false), first)); });
}

TEST_F(CudaGemm, MirrorsTheLowerTriangleExactly) {
  constexpr Index size = 70;
  const Tensor a = Random(1).normal({size, 9}), b = Random(2).normal({9, size});
  const Tensor whole = product_of(a, b, false), mirrored = product_of(a, b, true);
  for (Index i = 0; i < size; ++i) {
    for (Index j = 0; j < size; ++j) {
      ASSERT_EQ(mirrored.span()[i * size + j], whole.span()[std::max(i, j) * size + std::min(i, j)]);
    }
  }
}

TEST_F(CudaGemm, PacksOnlyWhatItCannotReadInPlace) {
  const Tensor weight = Tensor::zeros({24, 64}).to(Device::cuda);
  EXPECT_EQ(cuda::packed_bytes(as_matrices(weight).transposed(), DType::f32), 0);
  EXPECT_EQ(cuda::packed_bytes(as_matrices(weight).transposed(), DType::bf16), 24 * 64 * 2);
}

TEST_F(CudaGemm, SpinsThroughMoreProductsInBf16) {
  on_small_cards([] { EXPECT_GT(cuda::spin_multipliers(DType::bf16), cuda::spin_multipliers(DType::f32)); });
}

}  // namespace
}  // namespace gyre::test
