#include "lab/support/machine.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "core/device.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/parallel.hpp"
#include "kernels/backend.hpp"
#include "lab/support/terminal.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {
namespace {

/// A line of /proc/self/cgroup is "id:controllers:group", with no controllers in version 2. A group's ancestors
/// limit it too. Where there is no limit, the file is missing or holds "max".
double cgroup_limit() {
  double limit = INFINITY;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto fields = split(line, ':');
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    Path folder = Path("/sys/fs/cgroup") / fields[1];
    for (const std::string_view level : split(fields[2], '/')) {
      folder /= level;
      std::ifstream file(folder / (fields[1].empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (double bytes = 0; file >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

double node_limit() {
  return std::min(static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)), cgroup_limit());
}

double own_limit() {
  double limit = INFINITY;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit own{}; getrlimit(resource, &own) == 0)
      limit = std::min(limit, static_cast<double>(own.rlim_cur));
  }
  return limit;
}

/// From a line of /proc/self/status, such as "VmRSS: 5120 kB".
double own_memory(std::string_view label) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return 1024 * std::stod(line.substr(label.size()));
  }
  return 0;
}

}  // namespace

Device parse_device(std::string_view text) { return parse_enum<Device>("device", text, "cpu|cuda"); }

DType parse_precision(std::string_view text, Device device) {
  parse_choice("precision", text, "auto|f32|bf16|int8");
  require(text != "int8" || device == Device::cpu, "precision int8 is for the CPU; a GPU takes f32 or bf16");
  if (text == "int8") return DType::i8;
  const auto has_bf16 = [&] { return device == Device::cuda || kernels::on(device).native_bf16; };
  return text == "bf16" || (text == "auto" && has_bf16()) ? DType::bf16 : DType::f32;
}

int parse_threads(std::string_view text) {
  return static_cast<int>(parse_integer("threads", text, 1, max_thread_count));
}

double resident_memory() { return own_memory("VmRSS:"); }

double peak_memory() { return own_memory("VmHWM:"); }

void require_memory(double bytes, std::string_view what, Device device, int processes) {
  const auto require_within = [&](double need, double limit, std::string_view kind, const char* holder) {
    require(need <= limit, "{} needs about {} of {}, but {} {}", what, format_bytes(need), kind, holder,
            format_bytes(limit));
  };
  if (device == Device::cuda)
    return require_within(bytes, gpu_memory().total_bytes(), "GPU memory", "this GPU has");
  const double shared = node_limit();
  require_within(bytes, std::min(shared, own_limit()), "memory", "this process can have at most");
  require_within(bytes * processes, shared, fmt::format("memory for the {} ranks here", processes),
                 "this machine offers");
}

}  // namespace gyre::lab
