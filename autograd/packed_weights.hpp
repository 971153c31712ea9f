#pragma once

#include <vector>

#include "autograd/var.hpp"

namespace gyre {

enum class Passes : std::uint8_t { forward, forward_and_backward };

/// Lays weights out for `linear` once, instead of in every product. The weights must not change, nor the
/// backend, while this object lives. Results are the same with and without it, unless the precision is i8: then
/// all three products of a layer on bf16 inputs are in int8, on a CPU. `heads` are packed too, but stay in
/// bf16.
class PackedWeights {
 public:
  PackedWeights(std::vector<Var> weights, DType precision, Passes passes, const std::vector<Var>& heads = {});
  ~PackedWeights();
  PackedWeights(const PackedWeights&) = delete;
  PackedWeights& operator=(const PackedWeights&) = delete;

 private:
  std::vector<Var> weights_;
};

}  // namespace gyre
