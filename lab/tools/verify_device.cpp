#include "lab/tools/verify_device.hpp"

#include <map>

#include "core/error.hpp"
#include "lab/tools/training_parity.hpp"

namespace gyre::lab {
namespace {

namespace parity = kernels::parity;

/// Of each kernel in each precision, a few cases from all over its table.
std::vector<parity::Case> sample_of_cases() {
  constexpr Index cases_per_kernel = 6;
  std::map<std::pair<std::string, DType>, std::vector<parity::Case>> by_kernel;
  for (parity::Case& each : parity::all_cases()) by_kernel[{each.kernel, each.precision}].push_back(each);
  std::vector<parity::Case> sample;
  for (const auto& entry : by_kernel) {
    const Index all = std::ssize(entry.second), taken = std::min(all, cases_per_kernel);
    for (Index i = 0; i < taken; ++i) sample.push_back(entry.second[(2 * i + 1) * all / (2 * taken)]);
  }
  return sample;
}

void require_parity(const kernels::Backend& backend) {
  const auto require_passed = [&](const std::vector<parity::Finding>& findings) {
    for (const parity::Finding& finding : findings) {
      if (finding.passed()) continue;
      throw Error(
          fmt::format("{} gives wrong results on this machine, so it is not used: {} in {} is off by {:.2g}, "
                      "where {:.2g} is "
                      "allowed ({}); `gyre parity` shows every check",
                      backend.name, finding.kernel, name_of(finding.precision), finding.error,
                      finding.tolerance, finding.worst_case));
    }
  };
  require_passed(parity::compare(sample_of_cases(), {&backend}));
  // The second step is the first to run an updated graph.
  require_passed(compare_training({&backend}, {DType::f32, DType::bf16}, 2));
  release_idle_memory();
}

}  // namespace

Device verified(Device device) {
  static const kernels::Backend* passed = nullptr;
  const kernels::Backend& backend = kernels::on(device);
  if (device == Device::cuda && &backend != passed) {
    require_parity(backend);
    passed = &backend;
  }
  return device;
}

}  // namespace gyre::lab
