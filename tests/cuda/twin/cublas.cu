// The part of cuBLASLt that the yardstick calls, as its header describes it, with a plain kernel. A program
// that exports these needs no library.

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/threads.cuh"

// Last, since it defines the macros of the twin's ptx.cuh again.
#include <cublasLt.h>

namespace {

using namespace gyre;
using namespace gyre::kernels;
using namespace gyre::kernels::cuda;

struct Transposes {
  std::int32_t a = CUBLAS_OP_N, b = CUBLAS_OP_N;
};

struct Matmul {
  View a, b, c, d;
  float alpha, beta;
};

/// A warp for each matrix.
__device__ void matmul_kernel(const Matmul& op) {
  for (Index element = thread_index(); element < op.d.rows * op.d.cols; element += warp_size) {
    const Index matrix = blockIdx.x, i = element % op.d.rows, j = element / op.d.rows;
    float sum = 0;
    for (Index k = 0; k < op.a.cols; ++k) {
      sum += load(op.a, offset_of(op.a, matrix, i, k)) * load(op.b, offset_of(op.b, matrix, k, j));
    }
    const float addend = op.beta == 0 ? 0 : op.beta * load(op.c, offset_of(op.c, matrix, i, j));
    store(op.d, offset_of(op.d, matrix, i, j), op.alpha * sum + addend);
  }
}

View matrices_at(const void* data, cublasLtMatrixLayout_t layout, std::int32_t order = CUBLAS_OP_N) {
  View view = *reinterpret_cast<const View*>(layout);
  view.data = const_cast<void*>(data);
  return order == CUBLAS_OP_T ? view.transposed() : view;
}

cublasStatus_t valid_if(bool condition) {
  return condition ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

std::size_t cublasLtGetVersion() { return 0; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return valid_if(handle != nullptr); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t cols, std::int64_t leading) {
  const DType dtype = type == CUDA_R_16BF ? DType::bf16 : DType::f32;
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new View{nullptr, dtype, 1, static_cast<Index>(rows), static_cast<Index>(cols), 0, 1, leading});
  return valid_if(leading >= static_cast<Index>(rows));
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  View& view = *reinterpret_cast<View*>(layout);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) {
    view.count = *static_cast<const std::int32_t*>(value);
    return valid_if(bytes == sizeof(std::int32_t));
  }
  view.matrix_stride = *static_cast<const std::int64_t*>(value);
  return valid_if(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET && bytes == sizeof(std::int64_t));
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<View*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* how, cublasComputeType_t sums,
                                        cudaDataType_t scales) {
  *how = reinterpret_cast<cublasLtMatmulDesc_t>(new Transposes);
  return valid_if(sums == CUBLAS_COMPUTE_32F && scales == CUDA_R_32F);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t how,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              std::size_t bytes) {
  auto& transposes = *reinterpret_cast<Transposes*>(how);
  (attribute == CUBLASLT_MATMUL_DESC_TRANSA ? transposes.a : transposes.b) =
      *static_cast<const std::int32_t*>(value);
  return valid_if(bytes == sizeof(std::int32_t));
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t how) {
  delete reinterpret_cast<Transposes*>(how);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t how, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, std::size_t,
                              cudaStream_t) {
  const auto& transposes = *reinterpret_cast<const Transposes*>(how);
  const Matmul op{matrices_at(a, a_layout, transposes.a),
                  matrices_at(b, b_layout, transposes.b),
                  matrices_at(c, c_layout),
                  matrices_at(d, d_layout),
                  *static_cast<const float*>(alpha),
                  *static_cast<const float*>(beta)};
  const bool fits = op.a.rows == op.d.rows && op.a.cols == op.b.rows && op.b.cols == op.d.cols &&
                    op.c.rows == op.d.rows && op.c.cols == op.d.cols && op.a.count == op.d.count &&
                    op.b.count == op.d.count;
  const bool is_valid = fits && op.a.dtype == op.b.dtype && op.c.dtype == op.d.dtype;
  if (is_valid) launch<matmul_kernel, warp_size>({{op.d.count}, warp_size}, op);
  return valid_if(is_valid);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
