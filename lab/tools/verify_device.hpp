#pragma once

#include "kernels/backend.hpp"

namespace gyre::lab {

/// A brief form of `gyre parity`. Throws Error with the first miss.
void require_parity(const kernels::Backend& backend);

/// Returns the device. A GPU must first pass that, once in a process, so that a wrong kernel cannot silently
/// train a model.
Device verified(Device device);

}  // namespace gyre::lab
