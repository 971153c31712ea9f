#pragma once

#include <vector>

#include "core/file.hpp"

namespace gyre::lab {

/// Writes one self-contained HTML page that compares the runs in these folders, finished or not.
void write_report(const std::vector<Path>& folders, const Path& page);
/// The page of one run, in its folder.
void write_run_report(const Path& folder);

}  // namespace gyre::lab
