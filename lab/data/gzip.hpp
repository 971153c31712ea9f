#pragma once

#include <cstdint>
#include <vector>

#include "core/file.hpp"

namespace gyre::lab {

using Bytes = std::vector<std::uint8_t>;

/// A file that is not gzipped comes as it is. An empty one is refused.
Bytes read_unzipped(const Path& path);

}  // namespace gyre::lab
