#include "kernels/cuda/hopper.cuh"

#include <map>
#include <numeric>
#include <vector>

#include "core/error.hpp"
#include "tests/cuda/twin/hopper_layouts.hpp"
#include "tests/cuda/twin/twin.hpp"

namespace gyre::twin {
namespace {

using kernels::View;
using namespace kernels::cuda;

constexpr int group_threads = 128;

void check_card() { check(settings().card.capability == 90, "an instruction that only sm_90a has"); }

/// A box lands only once a thread waits for it.
struct BoxCopy {
  std::byte* shared_start;
  std::uint32_t address;
  View matrices;
  int matrix, first_row, first_col;

  void land() const {
    for (int i = 0; i < box_side * box_side; ++i) {
      const int row = first_row + i / box_side, col = first_col + i % box_side;
      const bool inside = matrix < matrices.count && row < matrices.rows && col < matrices.cols;
      const std::uint16_t element = inside ? *matrices.at<std::uint16_t>(matrix, row, col) : 0;
      std::memcpy(shared_start + swizzled(address + 2 * i), &element, sizeof element);
    }
  }
};

struct Phases {
  int arrivals, missing_arrivals = arrivals, missing_bytes = 0, parity = 0;
  std::vector<BoxCopy> copies;

  void end_if_complete() {
    if (missing_arrivals != 0 || missing_bytes != 0) return;
    missing_arrivals = arrivals;
    parity ^= 1;
  }
};

std::map<const PhaseBarrier*, Phases> barriers;
constexpr std::uint64_t started = 1;

Phases& phases_of(const PhaseBarrier* barrier) {
  check_shared(barrier, sizeof *barrier, sizeof *barrier);
  check(barrier->state == started, "an mbarrier that was not started, or was overwritten");
  return barriers.at(barrier);
}

struct GroupProduct {
  std::uint64_t a, b;
  bool a_transposed, b_transposed;

  bool operator==(const GroupProduct&) const = default;

  /// The running thread's share.
  void add_to(GroupSums& sums) const {
    const Descriptor left(a), right(b);
    const std::span<std::byte> memory = twin::shared_memory();
    const auto read = [&](float (&terms)[16], const Descriptor& operand, int outer, bool transposed) {
      for (int depth = 0; depth < 16; ++depth) {
        const std::uint32_t address = operand.address(outer, depth, transposed);
        check(address < memory.size(), "wgmma reads outside shared memory");
        terms[depth] = static_cast<float>(aligned<BFloat16>(&memory[address]));
      }
    };
    const int thread = static_cast<int>(place.thread.x % group_threads);
    float rows[2][16], column[16];
    for (int half = 0; half < 2; ++half) read(rows[half], left, wgmma_sums(thread, 2 * half).row, a_transposed);
    for (int value = 0; value < 128; ++value) {
      if (value % 4 >= 2) continue;  // Two values on, the same column meets the lower row.
      read(column, right, wgmma_sums(thread, value).col, b_transposed);
      for (int half = 0; half < 2; ++half) {
        sums[value + 2 * half] += std::inner_product(column, column + 16, rows[half], 0.F);
      }
    }
  }
};

}  // namespace

void meet_warpgroup(const char* instruction) {
  check_card();
  together(instruction, group_threads, [](void* const*) {}, nullptr);
}

void wgmma(float (&sums)[128], std::uint64_t a, std::uint64_t b, bool a_transposed, bool b_transposed) {
  check(Descriptor(a).is_swizzled && Descriptor(b).is_swizzled, "the twin knows only the 128-byte swizzle");
  GroupProduct product{a, b, a_transposed, b_transposed};
  const Execute compare = [](void* const* all) {
    for (const void* other : std::span(all, group_threads)) {
      check(*static_cast<const GroupProduct*>(other) == *static_cast<const GroupProduct*>(all[0]),
            "a warpgroup's threads disagree on wgmma's operands");
    }
  };
  together("wgmma", group_threads, compare, &product);
  defer(Queue::products, [&sums, product] { product.add_to(sums); });
}

}  // namespace gyre::twin

namespace gyre::kernels::cuda {

TensorMap tensor_map(const View& matrices) {
  const auto bits =
      reinterpret_cast<std::uintptr_t>(matrices.data) | 2 * matrices.row_stride | 2 * matrices.matrix_stride;
  if (matrices.dtype != DType::bf16 || matrices.size() == 0 || matrices.col_stride != 1 || bits % 16 != 0 ||
      matrices.row_stride < matrices.cols || matrices.matrix_stride < matrices.rows * matrices.row_stride) {
    throw Error("no tensor map can describe these matrices");
  }
  TensorMap map{};
  std::memcpy(map.opaque, &matrices, sizeof matrices);
  return map;
}

void start_barrier(PhaseBarrier* barrier, int arrivals) {
  twin::check_card();
  barrier->state = twin::started;
  twin::barriers.insert_or_assign(barrier, twin::Phases{arrivals});
}

void arrive_expecting(PhaseBarrier* barrier, int bytes) {
  twin::Phases& phases = twin::phases_of(barrier);
  twin::check(phases.missing_arrivals-- > 0, "an arrival too many at an mbarrier");
  phases.missing_bytes += bytes;
  phases.end_if_complete();
}

void wait_for_phase(PhaseBarrier* barrier, int parity) {
  twin::Phases& phases = twin::phases_of(barrier);
  twin::wait_until("an mbarrier", [&] {
    for (; phases.parity == parity && !phases.copies.empty(); phases.copies.pop_back()) {
      phases.copies.back().land();
      phases.missing_bytes -= box_bytes;
      phases.end_if_complete();
    }
    return phases.parity != parity;
  });
}

void copy_box(void* shared, const TensorMap& map, int matrix, int row, int col, PhaseBarrier* barrier) {
  twin::check_shared(shared, box_bytes, 1024);
  std::memset(shared, 0xFF, box_bytes);
  twin::phases_of(barrier).copies.push_back(
      {shared_memory(), shared_address(shared), aligned<View>(map.opaque), matrix, row, col});
}

}  // namespace gyre::kernels::cuda
