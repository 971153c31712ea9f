#pragma once

#include <cstring>

#include "core/types.hpp"

// Vectors of 128 bits with no intrinsics. The compiler makes NEON of them on Arm, and SSE2 on x86-64.

namespace gyre::kernels::GYRE_ISA {

constexpr int lanes = 4;
constexpr int tile_rows = 6;
/// A tile takes three quarters of the vector registers: Arm has 32, and x86-64 has 16.
#ifdef __aarch64__
constexpr int tile_vectors = 4;
#else
constexpr int tile_vectors = 2;
#endif

using Vec = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));
using Halves = std::uint16_t __attribute__((vector_size(8)));
using Doubles = double __attribute__((vector_size(16)));

inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }
inline Bits zero_extend(Halves x) { return __builtin_convertvector(x, Bits); }
inline Halves low_halves(Bits x) { return __builtin_convertvector(x, Halves); }
inline Doubles lower_doubles(Vec x) { return Doubles{x[0], x[1]}; }
inline Doubles upper_doubles(Vec x) { return Doubles{x[2], x[3]}; }

inline Vec load_first(const float* source, int count) {
  Vec x{};
  std::memcpy(&x, source, count * sizeof *source);
  return x;
}
inline Halves load_first(const BFloat16* source, int count) {
  Halves x{};
  std::memcpy(&x, source, count * sizeof *source);
  return x;
}
inline void store_first(float* target, Vec x, int count) { std::memcpy(target, &x, count * sizeof *target); }
inline void store_first(BFloat16* target, Halves x, int count) {
  std::memcpy(target, &x, count * sizeof *target);
}

}  // namespace gyre::kernels::GYRE_ISA
