#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace gyre {

/// Every size, stride and offset.
using Index = std::int64_t;

constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

/// Where a tensor's memory lives, and so which kernels may touch it.
enum class Device : std::uint8_t { cpu, cuda };

constexpr std::string_view name_of(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }

/// No tensor holds i8: it is a precision of products, whose operands are stored in bf16 or f32.
enum class DType : std::uint8_t { f32, bf16, i32, i8 };

/// The dtype of activations, and the precision of all that has no int8 form.
constexpr DType stored_as(DType precision) { return precision == DType::i8 ? DType::bf16 : precision; }

/// In an int8 product, so many neighbours along the depth share a scale.
inline constexpr Index int8_group = 128;

/// The upper half of an f32: the same range, with 8 significant bits.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  /// Rounds to nearest, ties to even. Rounding up could carry a NaN into infinity, so NaN is set apart.
  constexpr explicit BFloat16(float value) : bits(0x7FC0) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    if (!is_nan) bits = static_cast<std::uint16_t>((wide + 0x7FFFU + ((wide >> 16) & 1U)) >> 16);
  }
  constexpr explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <class T>
inline constexpr DType dtype_of = T::is_not_an_element_type;
template <>
inline constexpr DType dtype_of<float> = DType::f32;
template <>
inline constexpr DType dtype_of<BFloat16> = DType::bf16;
template <>
inline constexpr DType dtype_of<std::int32_t> = DType::i32;

constexpr Index size_of(DType dtype) { return dtype == DType::bf16 ? 2 : 4; }

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "f32";
    case DType::bf16: return "bf16";
    case DType::i32: return "i32";
    case DType::i8: return "int8";
  }
  return {};
}

}  // namespace gyre
