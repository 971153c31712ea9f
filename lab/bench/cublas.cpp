#include "lab/bench/yardstick.hpp"

#ifdef GYRE_CUBLAS

#include <cublasLt.h>

#include <memory>

#include "core/error.hpp"
#include "kernels/flow.hpp"
#include "lab/support/gpu_library.hpp"

#define GYRE_CUBLAS_CALL(name, ...) check_cublas(GYRE_LOADED(name)(__VA_ARGS__), #name)

namespace gyre::lab {
namespace {

using kernels::View;

/// What NVIDIA recommends for Hopper, and more than for older cards.
constexpr Index workspace_bytes = Index{32} << 20;

void check_cublas(cublasStatus_t status, const char* name) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(fmt::format("{} failed with status {}", name, static_cast<int>(status)));
}

/// The calls below are the same in both versions.
bool load_cublas() { return load_gpu_library("cublasLtMatmul", {"libcublasLt.so.13", "libcublasLt.so.12"}); }

struct Library {
  Library() { GYRE_CUBLAS_CALL(cublasLtCreate, &handle); }

  Block workspace{workspace_bytes, Device::cuda};
  cublasLtHandle_t handle = nullptr;
};

const Library& library() {
  static const Library only;
  return only;
}

auto layout_of(const View& view) {
  const Columns stored(view);
  cublasLtMatrixLayout_t layout = nullptr;
  GYRE_CUBLAS_CALL(cublasLtMatrixLayoutCreate, &layout, view.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                   stored.rows, stored.cols, stored.leading);
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> owned(layout, GYRE_LOADED(cublasLtMatrixLayoutDestroy));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    GYRE_CUBLAS_CALL(cublasLtMatrixLayoutSetAttribute, layout, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(view.count));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{view.matrix_stride});
  return owned;
}

/// Sums are in f32, and f32 operands are never rounded to TF32. cuBLAS picks the algorithm.
void multiply_on_gpu(const kernels::Gemm& product) {
  const kernels::Gemm op = by_columns(product);
  cublasLtMatmulDesc_t how = nullptr;
  GYRE_CUBLAS_CALL(cublasLtMatmulDescCreate, &how, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const std::shared_ptr<cublasLtMatmulDescOpaque_t> owned(how, GYRE_LOADED(cublasLtMatmulDescDestroy));
  const auto orient = [&](cublasLtMatmulDescAttributes_t operand, const View& view) {
    const std::int32_t order = Columns(view).is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    GYRE_CUBLAS_CALL(cublasLtMatmulDescSetAttribute, how, operand, &order, sizeof order);
  };
  orient(CUBLASLT_MATMUL_DESC_TRANSA, op.a);
  orient(CUBLASLT_MATMUL_DESC_TRANSB, op.b);

  const View& addend = op.addend ? op.addend : op.c;
  const float beta = op.addend ? op.beta : 0;
  GYRE_CUBLAS_CALL(cublasLtMatmul, library().handle, how, &op.alpha, op.a.data, layout_of(op.a).get(),
                   op.b.data, layout_of(op.b).get(), &beta, addend.data, layout_of(addend).get(), op.c.data,
                   layout_of(op.c).get(), nullptr, library().workspace.data(), workspace_bytes,
                   static_cast<cudaStream_t>(kernels::on(Device::cuda).queue->native_stream()));
}

/// The norm and the conversions are Gyre's kernels.
void iterate_on_gpu(const kernels::NewtonSchulz& op) {
  const auto start = [&](const View& x) {
    const kernels::Backend& backend = kernels::on(Device::cuda);
    if (!op.normalize) return backend.map({kernels::MapOp::scale, x, op.x});
    const Tensor norms = Tensor::empty({x.count, 1, 1}, DType::f32, Device::cuda);
    backend.reduce({kernels::ReduceOp::norm, kernels::as_matrices(norms), op.x});
    backend.map({kernels::MapOp::divide, x, op.x, kernels::as_matrices(norms)});
  };
  iterate_densely(op, Device::cuda, op.precision, start, multiply_on_gpu);
}

}  // namespace

Yardstick cublas() {
  static constexpr kernels::Backend backend{
      .name = "cuBLAS", .device = Device::cuda, .gemm = multiply_on_gpu, .newton_schulz = iterate_on_gpu};
  if (!load_cublas()) return {nullptr, "libcublasLt.so was not found; add its folder to LD_LIBRARY_PATH"};
  library();
  const std::size_t version = GYRE_LOADED(cublasLtGetVersion)();
  return {&backend, fmt::format("cuBLAS {}.{}.{}", version / 10000, version / 100 % 100, version % 100), true};
}

}  // namespace gyre::lab

#else

gyre::lab::Yardstick gyre::lab::cublas() { return {nullptr, "this Gyre was built without cublasLt.h"}; }

#endif
