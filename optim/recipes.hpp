#pragma once

#include "optim/optimizer.hpp"
#include "optim/settings.hpp"

namespace gyre::optim {

Recipe adamw(const Settings& settings, double rate);
/// The named optimizer's recipe for hidden matrices.
Recipe hidden_recipe(const Settings& settings);

/// Hidden matrices to the named optimizer, and the rest to Adam, or to Lion under Lion.
Routes routes(const Settings& settings);

}  // namespace gyre::optim
