#pragma once

#include <map>

#include "core/function_ref.hpp"
#include "core/types.hpp"

namespace gyre::lab {

/// Runs work on the CPU, and returns the FLOPs that its products need, by precision. A symmetric product and
/// causal attention count half. What attention computes twice, and Tether's caps, do not count.
std::map<DType, double> count_products(FunctionRef<void()> work);

}  // namespace gyre::lab
