#pragma once

#include "lab/run/settings.hpp"

namespace gyre::lab {

/// The bytes that one rank of a run will hold on its device at its peak. On the CPU that includes what the
/// process holds already, which should be the data and no model. Refuses a run that would not fit.
double require_room(const RunSettings& settings, const Ranks& ranks);

}  // namespace gyre::lab
