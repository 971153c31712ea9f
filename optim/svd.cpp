#include "optim/svd.hpp"

#include <cblas.h>
#include <lapacke.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "core/error.hpp"
#include "core/parallel.hpp"

namespace gyre::optim {
namespace {

/// Keeps OpenBLAS on the calling thread while it lives, since the order of its sums follows its thread count.
/// Its OpenMP build asks OpenMP for that count at each call; its pthread build remembers one.
class SerialBlas {
 public:
  SerialBlas() {
    static std::once_flag once;
    std::call_once(once, openblas_set_num_threads, 1);
    omp_set_num_threads(1);
  }
  ~SerialBlas() { omp_set_num_threads(previous_); }
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

/// [count, rows, cols], on the host.
Tensor as_batch(const Tensor& matrices) {
  const Shape& shape = matrices.shape();
  require(shape.rank() >= 2, "svd: expected matrices, got shape {}", shape);
  return matrices.to(Device::cpu).reshape({shape.product(0, shape.rank() - 2), shape[-2], shape[-1]});
}

std::vector<double> widened(const Tensor& matrix) {
  require(matrix.size() <= most_svd_elements, "svd: {} is too large", matrix.shape());
  const std::vector<float> values = matrix.values();
  require(std::ranges::all_of(values, [](float x) { return std::isfinite(x); }),
          "svd: a matrix of shape {} is not finite", matrix.shape());
  return {values.begin(), values.end()};
}

void check_lapack(const char* routine, lapack_int status) {
  if (status != 0) throw Error(fmt::format("svd: LAPACK's {} failed with status {}", routine, status));
}

/// Changes singular values in place, largest first.
using Respectrum = FunctionRef<void(std::vector<double>&)>;

// LAPACK reads columns, so it sees Xᵀ and gives the result for Xᵀ: read by rows again, that is X's.
Tensor with_spectrum(const Tensor& matrix, Respectrum change) {
  const SerialBlas serial;
  std::vector<double> x = widened(matrix);
  const lapack_int m = matrix.size(1), n = matrix.size(0), k = std::min(m, n);
  std::vector<double> u(m * k), sigma(k), vt(k * n);
  check_lapack("dgesdd", LAPACKE_dgesdd(LAPACK_COL_MAJOR, 'S', m, n, x.data(), m, sigma.data(), u.data(), m,
                                        vt.data(), k));
  change(sigma);
  for (lapack_int i = 0; i < k; ++i) cblas_dscal(m, sigma[i], &u[i * m], 1);
  cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, u.data(), m, vt.data(), k, 0, x.data(), m);
  return Tensor::of(matrix.shape(), std::vector<float>(x.begin(), x.end()));
}

Tensor with_spectra(const Tensor& matrices, Respectrum change) {
  const Tensor batch = as_batch(matrices);
  const Tensor result = batch.empty_like(batch.shape(), DType::f32);
  if (batch.size() > 0) {
    parallel_for(batch.size(0), [&](Index i) { result[i].copy_from(with_spectrum(batch[i], change)); });
  }
  return result.reshape(matrices.shape()).to(matrices.device());
}

}  // namespace

Gram::Gram(const Tensor& matrix) : size_(std::min(matrix.size(-2), matrix.size(-1))) {
  require(matrix.shape().rank() == 2, "svd: expected one matrix, got shape {}", matrix.shape());
  if (size_ == 0) return;
  const SerialBlas serial;
  const std::vector<double> x = widened(matrix);
  const Index rows = matrix.size(0), cols = matrix.size(1);
  lower_.resize(size_ * size_);
  cblas_dsyrk(CblasRowMajor, CblasLower, rows > cols ? CblasTrans : CblasNoTrans, size_, std::max(rows, cols),
              1, x.data(), cols, 0, lower_.data(), size_);
}

std::vector<double> Gram::singular_values() const {
  if (size_ == 0) return {};
  const SerialBlas serial;
  std::vector<double> scratch = lower_, values(size_);
  check_lapack("dsyev", LAPACKE_dsyev(LAPACK_COL_MAJOR, 'N', 'U', size_, scratch.data(), size_, values.data()));
  for (double& value : values) value = std::sqrt(std::max(value, 0.0));
  std::ranges::reverse(values);
  return values;
}

std::vector<std::vector<double>> singular_values(const Tensor& matrices) {
  const Tensor batch = as_batch(matrices);
  std::vector<std::vector<double>> values(batch.size(0));
  parallel_for(batch.size(0), [&](Index i) { values[i] = Gram(batch[i]).singular_values(); });
  return values;
}

Tensor exact_polar(const Tensor& matrices, NullSpace null_space) {
  return with_spectra(matrices, [&](std::vector<double>& sigma) {
    // Rounding X to f32 moves no singular value by more than half of this.
    const double noise = std::numeric_limits<float>::epsilon() * cblas_dnrm2(sigma.size(), sigma.data(), 1);
    for (double& value : sigma) value = null_space == NullSpace::complete || value > noise ? 1 : 0;
  });
}

Tensor clip_spectrum(const Tensor& matrices, double largest) {
  return with_spectra(matrices, [&](std::vector<double>& sigma) {
    for (double& value : sigma) value = std::min(value, largest);
  });
}

}  // namespace gyre::optim
