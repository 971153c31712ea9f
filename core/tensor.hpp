#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/memory.hpp"
#include "core/shape.hpp"

namespace gyre {

/// A handle to a dense row-major array. Copies of the handle share the elements, as copies of a span do.
class Tensor {
 public:
  /// No array at all, which is how an optional operand is left out.
  Tensor() = default;

  static Tensor empty(const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor zeros(const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor full(const Shape& shape, float value);
  /// Copies values from the host, rounding them if the dtype is bf16.
  static Tensor of(const Shape& shape, const std::vector<float>& values, DType dtype = DType::f32);
  static Tensor of_ids(const Shape& shape, const std::vector<std::int32_t>& ids);
  /// Another library's dense array, in place. `owner` lives as long as any handle does.
  static Tensor over(void* data, const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu,
                     std::shared_ptr<void> owner = nullptr);

  /// Uninitialised tensors on this one's device.
  Tensor empty_like() const { return empty_like(shape_, dtype_); }
  Tensor empty_like(const Shape& shape, DType dtype) const { return empty(shape, dtype, device()); }

  explicit operator bool() const { return block_ != nullptr; }
  const Shape& shape() const { return shape_; }
  Index size() const { return shape_.elements(); }
  Index size(int axis) const { return shape_[axis]; }
  DType dtype() const { return dtype_; }
  Device device() const { return block_ ? block_->device() : Device::cpu; }
  /// Whether another handle, or another library, can reach these elements.
  bool is_shared() const { return block_.use_count() > 1 || (block_ && block_->is_foreign()); }

  /// Where the elements start on the tensor's device, for its kernels.
  std::byte* address() const { return data_; }
  /// The same, where T must be the dtype's own type.
  template <class T = float>
  T* data() const {
    require_dtype(dtype_of<T>);
    return reinterpret_cast<T*>(data_);
  }
  Index byte_count() const { return size() * size_of(dtype_); }

  /// The elements in place, for the host. Both refuse a tensor on a GPU.
  std::span<std::byte> bytes() const;
  template <class T = float>
  std::span<T> span() const {
    require_host();
    return {data<T>(), static_cast<std::size_t>(size())};
  }
  /// The elements, of any dtype, copied to the host as f32.
  std::vector<float> values() const;
  /// The only element.
  float item() const;

  /// The same elements under another shape.
  Tensor reshape(const Shape& shape) const;
  /// Entries [first, first + count) of the first axis, in place.
  Tensor slice(Index first, Index count) const;
  /// One entry of the first axis, in place and without that axis.
  Tensor operator[](Index entry) const;

  Tensor clone() const;
  /// This tensor if it is absent or there already, and otherwise a copy.
  Tensor to(Device device) const;
  /// Overwrites the elements with those of a tensor of the same shape and dtype, on any device.
  void copy_from(const Tensor& source) const;

 private:
  Tensor(std::shared_ptr<Block> block, const Shape& shape, DType dtype);

  void require_dtype(DType expected) const;
  void require_host() const;

  std::shared_ptr<Block> block_;
  std::byte* data_ = nullptr;
  Shape shape_;
  DType dtype_ = DType::f32;
};

}  // namespace gyre
