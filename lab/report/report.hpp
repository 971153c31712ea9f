#pragma once

#include <vector>

#include "core/file.hpp"

namespace gyre::lab {

/// Writes one self-contained HTML page that compares the runs in these folders, finished or not.
void write_report(const std::vector<Path>& folders, const Path& page);

}  // namespace gyre::lab
