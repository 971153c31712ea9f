#include "lab/data/download.hpp"

#include <curl/curl.h>

#include <cstdlib>
#include <memory>

#include "core/error.hpp"
#include "lab/support/sha256.hpp"
#include "lab/support/terminal.hpp"

namespace gyre::lab {
namespace {

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t count, void* body) {
  static_cast<std::string*>(body)->append(bytes, count);
  return count;
}

CURLcode download(const std::string& url, std::string& body) {
  constexpr long patience_seconds = 30;
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> transfer(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(transfer.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(transfer.get(), CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(transfer.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(transfer.get(), CURLOPT_CONNECTTIMEOUT, patience_seconds);
  curl_easy_setopt(transfer.get(), CURLOPT_LOW_SPEED_TIME, patience_seconds);
  curl_easy_setopt(transfer.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(transfer.get(), CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(transfer.get(), CURLOPT_WRITEDATA, &body);
  return curl_easy_perform(transfer.get());
}

}  // namespace

Path data_folder() {
  if (const char* chosen = std::getenv("GYRE_DATA"); chosen != nullptr && *chosen != '\0') return chosen;
  const char* home = std::getenv("HOME");
  require(home != nullptr, "set GYRE_DATA to the folder where corpora are kept");
  return Path(home) / ".cache/gyre";
}

Path find_packaged(const Path& installed, std::string_view package) {
  const Path own = data_folder() / installed.filename();
  require(exists(own) || exists(installed), "{} is missing: install the package {}, or put a copy at {}",
          installed.string(), package, own.string());
  return exists(own) ? own : installed;
}

std::string fetch(const PublishedFile& file, const Path& folder) {
  const Path path = folder / file.name;
  std::string bytes;
  if (exists(path)) {
    bytes = read_file(path);
    require(sha256(bytes) == file.sha256, "{} does not have the SHA-256 {}; remove it to download it again",
            path.string(), file.sha256);
    return bytes;
  }
  tell(fmt::format("downloading {}", file.url));
  if (const CURLcode result = download(file.url, bytes); result != CURLE_OK) {
    throw Error(fmt::format("cannot download {}: {}; fetch it another way and save it as {}", file.url,
                            curl_easy_strerror(result), path.string()));
  }
  if (sha256(bytes) != file.sha256) {
    throw Error(fmt::format("what {} sent does not have the SHA-256 {}", file.url, file.sha256));
  }
  create_directories(folder);
  write_file(path, bytes);
  return bytes;
}

}  // namespace gyre::lab
