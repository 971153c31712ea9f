#include "kernels/cuda/ptx.cuh"

#include "tests/cuda/twin/layouts.hpp"

namespace gyre::twin {
namespace {

using kernels::cuda::high_bf16, kernels::cuda::low_bf16, kernels::cuda::warp_size;

/// Every lane's operands of one instruction.
template <class Operands>
struct Lanes {
  void* const* operands;

  Operands& operator[](int lane) const { return *static_cast<Operands*>(operands[lane]); }
};

template <auto execute, class Operands>
void in_warp(const char* instruction, Operands& operands) {
  together(instruction, warp_size, [](void* const* all) { execute(Lanes<Operands>{all}); }, &operands);
}

struct Shuffle {
  std::uint64_t given;
  int source_lane;
  std::uint64_t taken;
};

void exchange(Lanes<Shuffle> lanes) {
  for (int lane = 0; lane < warp_size; ++lane) lanes[lane].taken = lanes[lanes[lane].source_lane & 31].given;
}

void count_votes(Lanes<std::uint32_t> lanes) {
  std::uint32_t votes = 0;
  for (int lane = 0; lane < warp_size; ++lane) votes |= lanes[lane] << lane;
  for (int lane = 0; lane < warp_size; ++lane) lanes[lane] = votes;
}

struct MatrixLoad {
  std::uint32_t* words;
  const std::uint16_t* row;
};

template <bool transposed>
void distribute_rows(Lanes<MatrixLoad> lanes) {
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto element = [&](int value) -> std::uint32_t {
      const Element source = ldmatrix_source(lane, value, transposed);
      return lanes[source.row].row[source.col];
    };
    for (int word = 0; word < 4; ++word)
      lanes[lane].words[word] = element(2 * word) | element(2 * word + 1) << 16;
  }
}

struct Product {
  float* sums;
  const std::uint32_t* a;
  std::uint32_t b[2];
};

void multiply(Lanes<Product> lanes) {
  float a[16][16], b[16][8], sums[16][8] = {};
  const auto unpack = [](auto& matrix, const Element& low, const Element& high, std::uint32_t pair) {
    matrix[low.row][low.col] = low_bf16(pair);
    matrix[high.row][high.col] = high_bf16(pair);
  };
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 4; ++i) unpack(a, mma_a(lane, 2 * i), mma_a(lane, 2 * i + 1), lanes[lane].a[i]);
    for (int i = 0; i < 2; ++i) unpack(b, mma_b(lane, 2 * i), mma_b(lane, 2 * i + 1), lanes[lane].b[i]);
  }
  for (int row = 0; row < 16; ++row) {
    for (int depth = 0; depth < 16; ++depth) {
#pragma omp simd
      for (int col = 0; col < 8; ++col) sums[row][col] += a[row][depth] * b[depth][col];
    }
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 4; ++i) lanes[lane].sums[i] += sums[mma_sums(lane, i).row][mma_sums(lane, i).col];
  }
}

}  // namespace

std::uint64_t shuffle_bits(std::uint64_t bits, int source_lane) {
  Shuffle operands{bits, source_lane};
  in_warp<exchange>("a shuffle", operands);
  return operands.taken;
}

void load_matrices(std::uint32_t (&words)[4], const void* row, bool transposed) {
  check_shared(row, 16, 16);
  MatrixLoad operands{words, static_cast<const std::uint16_t*>(row)};
  if (transposed) return in_warp<distribute_rows<true>>("ldmatrix.trans", operands);
  in_warp<distribute_rows<false>>("ldmatrix", operands);
}

}  // namespace gyre::twin

namespace gyre::kernels::cuda {

void sync_warp() {
  twin::together("a warp's barrier", warp_size, [](void* const*) {}, nullptr);
}

std::uint32_t ballot(bool vote) {
  std::uint32_t votes = vote ? 1 : 0;
  twin::in_warp<twin::count_votes>("a ballot", votes);
  return votes;
}

void copy_async(void* shared, const void* global, int bytes) {
  twin::check_shared(shared, 16, 16);
  twin::check(reinterpret_cast<std::uintptr_t>(global) % 16 == 0, "a misaligned source of cp.async");
  twin::check(bytes >= 0 && bytes <= 16, "cp.async of more than 16 bytes");
  std::memset(shared, 0xFF, 16);
  // Small enough for std::function to hold without allocating.
  twin::defer(twin::Queue::copies, [global, offset = shared_address(shared), bytes] {
    std::memcpy(std::memset(shared_memory() + offset, 0, 16), global, bytes);
  });
}

void mma_16x8x16(float (&sums)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  twin::Product operands{sums, a, {b0, b1}};
  twin::in_warp<twin::multiply>("mma.sync", operands);
}

}  // namespace gyre::kernels::cuda
