#pragma once

#include <algorithm>

#include "kernels/cpu/vec.hpp"

// Elementwise kernels see a view as short runs of contiguous f32. Dtypes, strides and broadcasts end here.

namespace gyre::kernels::GYRE_ISA {

constexpr Index run_length = 512;

/// Where a run starts, and its length.
struct Run {
  Index matrix, row, col, size;
};

struct alignas(64) RunBuffer {
  float values[run_length];
};

inline bool holds_plain_runs(const View& view) { return view.dtype == DType::f32 && view.col_stride == 1; }

/// The run where it lies, or else converted into the buffer.
inline const float* read_run(const View& view, const Run& run, RunBuffer& buffer) {
  if (!view) return buffer.values;
  if (holds_plain_runs(view)) return view.at<float>(run.matrix, run.row, run.col);
  with_elements(view.matrix(run.matrix), run.row, run.col, [&](const auto* source) {
    if (view.col_stride == 1) {
      for_each_vector(run.size,
                      [&](Index i, auto extent) { store(buffer.values + i, load(source + i, extent)); });
    } else if (view.col_stride == 0) {
      const Vec repeated = splat(static_cast<float>(*source));
      for (Index i = 0; i < run.size; i += lanes) store(buffer.values + i, repeated);
    } else {
      for (Index i = 0; i < run.size; ++i) buffer.values[i] = static_cast<float>(source[i * view.col_stride]);
    }
  });
  return buffer.values;
}

inline void write_run(const View& view, const Run& run, const float* values, bool accumulate) {
  with_elements(view.matrix(run.matrix), run.row, run.col, [&]<class T>(T* target) {
    if (view.col_stride == 1) {
      for_each_vector(run.size, [&](Index i, auto extent) {
        const Vec value = load(values + i, extent);
        store(target + i, accumulate ? value + load(target + i, extent) : value, extent);
      });
      return;
    }
    for (Index i = 0; i < run.size; ++i) {
      T& element = target[i * view.col_stride];
      element = T(accumulate ? values[i] + static_cast<float>(element) : values[i]);
    }
  });
}

}  // namespace gyre::kernels::GYRE_ISA
