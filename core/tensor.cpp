#include "core/tensor.hpp"

#include <algorithm>

#include "core/device.hpp"
#include "core/error.hpp"

namespace gyre {

Tensor::Tensor(std::shared_ptr<Block> block, const Shape& shape, DType dtype)
    : block_(std::move(block)), data_(block_->data()), shape_(shape), dtype_(dtype) {
  require(dtype != DType::i8, "int8 is a precision of training steps and packed weights; no tensor holds it");
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  return {std::make_shared<Block>(shape.elements() * size_of(dtype), device), shape, dtype};
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, Device device) {
  Tensor tensor = empty(shape, dtype, device);
  if (device == Device::cpu) {
    std::ranges::fill(tensor.bytes(), std::byte{0});
  } else {
    gpu_memory().zero(tensor.data_, tensor.byte_count());
  }
  return tensor;
}

Tensor Tensor::full(const Shape& shape, float value) {
  Tensor tensor = empty(shape);
  std::ranges::fill(tensor.span(), value);
  return tensor;
}

Tensor Tensor::of(const Shape& shape, const std::vector<float>& values, DType dtype) {
  require(std::ssize(values) == shape.elements(), "{} values do not fill shape {}", values.size(), shape);
  Tensor tensor = empty(shape, dtype);
  if (dtype == DType::bf16) {
    std::ranges::transform(values, tensor.span<BFloat16>().begin(), [](float x) { return BFloat16(x); });
  } else {
    std::ranges::copy(values, tensor.span().begin());
  }
  return tensor;
}

Tensor Tensor::of_ids(const Shape& shape, const std::vector<std::int32_t>& ids) {
  require(std::ssize(ids) == shape.elements(), "{} ids do not fill shape {}", ids.size(), shape);
  Tensor tensor = empty(shape, DType::i32);
  std::ranges::copy(ids, tensor.span<std::int32_t>().begin());
  return tensor;
}

Tensor Tensor::over(void* data, const Shape& shape, DType dtype, Device device, std::shared_ptr<void> owner) {
  require(data != nullptr || shape.elements() == 0, "over: there is no memory for shape {}", shape);
  require(reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0,
          "over: elements of {} must be aligned to {} bytes", name_of(dtype), size_of(dtype));
  const auto release = [owner = std::move(owner)](Block* block) { delete block; };
  return {{new Block(static_cast<std::byte*>(data), device), release}, shape, dtype};
}

std::span<std::byte> Tensor::bytes() const {
  if (!block_) return {};
  require_host();
  return {data_, static_cast<std::size_t>(byte_count())};
}

std::vector<float> Tensor::values() const {
  const Tensor host = to(Device::cpu);
  std::vector<float> widened(size());
  const auto widen = [&](auto elements) {
    std::ranges::transform(elements, widened.begin(), [](auto x) { return static_cast<float>(x); });
  };
  switch (dtype_) {
    case DType::f32: widen(host.span()); break;
    case DType::bf16: widen(host.span<BFloat16>()); break;
    default: widen(host.span<std::int32_t>());
  }
  return widened;
}

float Tensor::item() const {
  require(size() == 1, "item: expected one element, got shape {}", shape_);
  return values().front();
}

Tensor Tensor::reshape(const Shape& shape) const {
  require(shape.elements() == size(), "reshape: {} and {} differ in element count", shape_, shape);
  Tensor reshaped = *this;
  reshaped.shape_ = shape;
  return reshaped;
}

Tensor Tensor::slice(Index first, Index count) const {
  require(first >= 0 && count >= 0 && count <= size(0) - first, "slice: {} entries from {} do not fit in {}",
          count, first, shape_);
  Tensor part = *this;
  part.shape_ = shape_.with(0, count);
  part.data_ += first * shape_.product(1, shape_.rank()) * size_of(dtype_);
  return part;
}

Tensor Tensor::operator[](Index entry) const {
  return slice(entry, 1).reshape(Shape(shape_.sizes().subspan(1)));
}

Tensor Tensor::clone() const {
  if (!block_) return {};
  Tensor copy = empty_like();
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (!block_ || this->device() == device) return *this;
  Tensor copy = empty(shape_, dtype_, device);
  copy.copy_from(*this);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  require(source.shape_ == shape_ && source.dtype_ == dtype_, "copy: {} {} does not fit {} {}",
          name_of(source.dtype_), source.shape_, name_of(dtype_), shape_);
  require(block_ && source.block_, "copy: a tensor is absent");
  copy_bytes(data_, device(), source.data_, source.device(), byte_count());
}

void Tensor::require_dtype(DType expected) const {
  require(block_ != nullptr, "expected a tensor of {}, got none", name_of(expected));
  require(dtype_ == expected, "expected a tensor of {}, got {}", name_of(expected), name_of(dtype_));
}

void Tensor::require_host() const {
  require(!block_ || device() == Device::cpu,
          "the host cannot reach a tensor of {} on cuda in place; copy it first, with to(Device::cpu)", shape_);
}

}  // namespace gyre
