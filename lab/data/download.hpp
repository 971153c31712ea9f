#pragma once

#include <string>

#include "core/file.hpp"

namespace gyre::lab {

/// A file that is known by its contents.
struct PublishedFile {
  std::string name;
  std::string url;
  std::string sha256;
};

/// GYRE_DATA, or else ~/.cache/gyre.
Path data_folder();

/// The data folder's copy of a file or folder that a Debian package installs, or else the installed one.
Path find_packaged(const Path& installed, std::string_view package);

/// The file's bytes from a folder, where it is first downloaded if missing. Refuses bytes with another hash,
/// and keeps no download that failed.
std::string fetch(const PublishedFile& file, const Path& folder);

}  // namespace gyre::lab
