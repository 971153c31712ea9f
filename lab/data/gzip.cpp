#include "lab/data/gzip.hpp"

#include <zlib.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "lab/support/machine.hpp"

namespace gyre::lab {

Bytes read_unzipped(const Path& path) {
  const File readable(path, File::Mode::read);
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  require(file != nullptr, "cannot read {}", path.string());
  Bytes bytes;
  for (Index got = 0, chunk = 0; got == chunk;) {
    const Index held = std::ssize(bytes);
    require_memory(3.0 * held, "reading " + path.string());
    chunk = std::clamp<Index>(held, 1 << 14, 1 << 22);
    bytes.resize(held + chunk);
    got = gzread(file.get(), bytes.data() + held, chunk);
    int status = Z_OK;
    const char* reason = gzerror(file.get(), &status);  // It starts with the path.
    require(status == Z_OK, "cannot read {}", reason);
    bytes.resize(held + got);
  }
  require(!bytes.empty(), "{} is empty", path.string());
  return bytes;
}

}  // namespace gyre::lab
