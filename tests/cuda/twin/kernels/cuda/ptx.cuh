#pragma once

#include <bit>
#include <cmath>
#include <cstring>

#include "tests/cuda/twin/threads.hpp"

// Found before the real kernels/cuda/ptx.cuh, which documents these, when a .cu file is compiled for the host.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

inline constexpr const gyre::twin::Coordinates& threadIdx = gyre::twin::place.thread;
inline constexpr const gyre::twin::Coordinates& blockIdx = gyre::twin::place.block;
inline constexpr const gyre::twin::Coordinates& blockDim = gyre::twin::place.block_size;
inline constexpr const gyre::twin::Coordinates& gridDim = gyre::twin::place.grid_size;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace gyre::twin {
std::uint64_t shuffle_bits(std::uint64_t bits, int source_lane);
void load_matrices(std::uint32_t (&words)[4], const void* row, bool transposed);
}  // namespace gyre::twin

namespace gyre::kernels::cuda {

constexpr int warp_size = 32;

template <auto kernel, class Params, int max_threads>
const void* handle_of() {
  static const twin::Kernel entry{__PRETTY_FUNCTION__, max_threads, [](const void* argument, const int* skip) {
                                    kernel(*static_cast<const Params*>(argument), skip);
                                  }};
  return &entry;
}

template <class T = std::byte>
T* shared_memory() {
  return reinterpret_cast<T*>(twin::shared_memory().data());
}

inline std::uint32_t shared_address(const void* pointer) {
  twin::check_shared(pointer, 0, 1);
  return static_cast<std::uint32_t>(static_cast<const std::byte*>(pointer) - shared_memory());
}

template <class T>
const T& aligned(const void* pointer) {
  twin::check(reinterpret_cast<std::uintptr_t>(pointer) % alignof(T) == 0, "a misaligned address");
  return *static_cast<const T*>(pointer);
}
template <class T>
T& aligned(void* pointer) {
  return const_cast<T&>(aligned<T>(static_cast<const void*>(pointer)));
}

template <class... Words>
void store_words(void* global, Words... words) {
  const std::common_type_t<Words...> all[] = {words...};
  twin::check(reinterpret_cast<std::uintptr_t>(global) % sizeof(all) == 0, "a misaligned address");
  std::memcpy(global, all, sizeof(all));
}

inline void sync_block() { twin::arrive(0, static_cast<int>(blockDim.x)); }
void sync_warp();
inline void sync_group(int barrier, int threads) { twin::arrive(barrier, threads); }
inline void sync_cluster() {
  twin::arrive(twin::cluster_barrier, static_cast<int>(blockDim.x) * twin::place.cluster_size);
}

template <class T>
T shuffle(T value, int source_lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = twin::shuffle_bits(bits, source_lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}
template <class T>
T shuffle_xor(T value, int lane_mask) {
  return shuffle(value, static_cast<int>(threadIdx.x % warp_size) ^ lane_mask);
}
std::uint32_t ballot(bool vote);
inline int lowest_bit(std::uint32_t bits) { return std::countr_zero(bits); }

void copy_async(void* shared, const void* global, int bytes = 16);
inline void commit_copies() { twin::commit(twin::Queue::copies); }
template <int pending = 0>
void wait_for_copies() {
  twin::complete(twin::Queue::copies, pending);
}

template <bool transposed = false>
void load_matrices(std::uint32_t (&words)[4], const void* row) {
  twin::load_matrices(words, row, transposed);
}

void mma_16x8x16(float (&sums)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1);

inline std::uint32_t pack_bf16(float low, float high) {
  return BFloat16(low).bits | std::uint32_t{BFloat16(high).bits} << 16;
}
inline float low_bf16(std::uint32_t pair) { return std::bit_cast<float>(pair << 16); }
inline float high_bf16(std::uint32_t pair) { return std::bit_cast<float>(pair & 0xFFFF0000U); }

template <bool high>
std::uint32_t pair_of(std::uint32_t first, std::uint32_t second) {
  return high ? first >> 16 | (second & 0xFFFF0000U) : (first & 0xFFFFU) | second << 16;
}

inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.F, x) : x; }
inline float fast_exp2(float x) { return flushed(std::exp2(x)); }
inline float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }

}  // namespace gyre::kernels::cuda
