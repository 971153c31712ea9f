#include "core/random.hpp"

#include <cmath>
#include <numbers>

#include "core/parallel.hpp"

namespace gyre {

Random Random::fork(std::string_view purpose) const {
  Random stream = fork(-1);
  for (const unsigned char letter : purpose) stream = stream.fork(Index{letter});
  return stream;
}

Tensor Random::normal(const Shape& shape, float deviation, DType dtype) const {
  const Tensor draws = Tensor::empty(shape, DType::f32);
  const std::span<float> values = draws.span();
  parallel_ranges(shape.elements(), 4096, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {  // Box-Muller
      const double radius = std::sqrt(-2 * std::log(1 - uniform(2 * i)));
      values[i] = static_cast<float>(deviation * radius * std::cos(2 * std::numbers::pi * uniform(2 * i + 1)));
    }
  });
  return dtype == DType::f32 ? draws : Tensor::of(shape, draws.values(), dtype);
}

}  // namespace gyre
