#pragma once

#include <optional>

#include "optim/stage.hpp"

namespace gyre::optim {

/// A parameter's whole step as one kernel's operands, if the recipe's stages are in an order that has such a
/// form. They point into the recipe, the slot and the gradient. Nothing is computed.
std::optional<kernels::FusedStep> fused_form(const Recipe& recipe, const Slot& slot, Update update);

}  // namespace gyre::optim
