#include "lab/run/folder.hpp"

#include "core/error.hpp"

namespace gyre::lab {

Path create_folder(const Path& folder) {
  std::error_code fault;
  create_directories(folder, fault);
  if (!fault) return folder;
  const std::string message = fmt::format("cannot create the folder {}: {}", folder.string(), fault.message());
  if (fault == std::errc::no_space_on_device) throw Error(message);
  throw InputError(message);
}

bool holds_run(const Path& folder) {
  return exists(folder / config_name) || exists(folder / metrics_name) || exists(folder / checkpoint_name);
}

void require_no_run_file(const Path& output) {
  const Path name = output.filename();
  const bool is_named_so = name == config_name || name == metrics_name || name == checkpoint_name;
  require(!is_named_so || !exists(output), "{} belongs to a run, which is never overwritten", output.string());
}

Path create_numbered_folder(std::string_view label) {
  const Path runs = create_folder("runs");
  for (Index number = 1;; ++number) {
    Path folder = runs / fmt::format("{}-{}", label, number);
    if (!exists(folder) && create_directory(folder)) return folder;
  }
}

RunFolder::RunFolder(const Path& path) : lock_(create_folder(path), File::Mode::read) {
  require(lock_.try_lock(), "{} is in use by another run", path.string());
}

}  // namespace gyre::lab
