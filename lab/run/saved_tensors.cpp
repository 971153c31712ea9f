#include "lab/run/saved_tensors.hpp"

#include "autograd/ops.hpp"
#include "core/error.hpp"
#include "lab/support/finite.hpp"

namespace gyre::lab {

Shape SavedTensor::shape() const {
  return is_transposed ? Shape{entry->shape[1], entry->shape[0]} : entry->shape;
}

MatrixView SavedTensor::view() const {
  const int rank = entry->shape.rank();
  return (rank < 3    ? MatrixView::plain
          : rank == 3 ? MatrixView::expert_bank
                      : MatrixView::convolution)(shape());
}

Tensor SavedTensor::read() const {
  const Tensor stored = file->tensor(*entry);
  require(is_finite(stored), "{}: {} is not finite", file->path().string(), entry->name);
  return is_transposed ? transpose(Var(stored)).value() : stored;
}

SavedTensors tensors_of(const std::shared_ptr<const safetensors::Reader>& file) {
  SavedTensors tensors;
  for (const safetensors::Entry& entry : file->entries()) tensors[entry.name] = {file, &entry};
  return tensors;
}

}  // namespace gyre::lab
