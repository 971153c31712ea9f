#pragma once

#include "core/types.hpp"

namespace gyre::lab {

/// Returns the device. A GPU must first pass a brief form of `gyre parity`, once in a process, so that a wrong
/// kernel cannot silently train a model. Throws Error with the first miss.
Device verified(Device device);

}  // namespace gyre::lab
