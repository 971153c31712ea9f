#include "lab/tools/parity.hpp"

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "kernels/flow.hpp"

namespace gyre::lab {
namespace {

using kernels::parity::Case;
using kernels::parity::Finding;

/// Of each kernel in each of the precisions, at most so many cases, from all over its table.
std::vector<Case> chosen(const std::vector<Case>& cases, const std::vector<DType>& precisions, Index most) {
  std::map<std::pair<std::string, DType>, Index> totals, seen;
  for (const Case& each : cases) ++totals[{each.kernel, each.precision}];
  std::vector<Case> sample;
  for (const Case& each : cases) {
    const std::pair key(each.kernel, each.precision);
    const Index total = totals[key], place = seen[key]++, taken = std::min(total, most);
    const auto taken_before = [&](Index end) { return (2 * end * taken + total) / (2 * total); };
    const bool is_wanted = std::ranges::count(precisions, each.precision) > 0;
    if (is_wanted && taken_before(place + 1) > taken_before(place)) sample.push_back(each);
  }
  return sample;
}

void require_passed(const std::vector<Finding>& findings) {
  const auto miss = std::ranges::find_if_not(findings, &Finding::passed);
  if (miss == findings.end()) return;
  throw Error(fmt::format(
      "{} gives wrong results on this machine, so it is not used: {} in {} is off by {:.2g}, where {:.2g} is "
      "allowed ({}); `gyre parity` shows every check",
      miss->backend, miss->kernel, name_of(miss->precision), miss->error, miss->tolerance, miss->worst_case));
}

}  // namespace

std::vector<Finding> compare_kernels(const std::vector<const kernels::Backend*>& backends,
                                     const std::vector<DType>& precisions, Index most_cases) {
  namespace parity = kernels::parity;
  std::vector<Finding> findings =
      parity::compare(chosen(parity::all_cases(), precisions, most_cases), backends);
  for (const kernels::Backend* backend : backends) {
    if (backend->queue == nullptr) continue;
    const auto add = [&](const std::vector<Case>& cases, const kernels::Backend& oracle, const char* remark) {
      for (Finding& finding : parity::compare(chosen(cases, precisions, most_cases), {backend}, oracle)) {
        finding.kernel += remark;
        findings.push_back(finding);
      }
    };
    add(parity::gpu_cases(), kernels::reference_backend(), ", wide paths");
    add(parity::large_product_cases(backend->queue->multiprocessors()), kernels::on(Device::cpu),
        ", large, against the CPU");
    for (const DType precision : precisions) findings.push_back(compare_large_steps(*backend, precision));
  }
  return findings;
}

Device verified(Device device) {
  static const kernels::Backend* passed = nullptr;
  const kernels::Backend& backend = kernels::on(device);
  if (device == Device::cpu || &backend == passed) return device;
  const std::vector<DType> precisions{DType::f32, DType::bf16};
  require_passed(compare_kernels({&backend}, precisions, 5));
  // The second step is the first to run an updated graph.
  require_passed(compare_training({&backend}, precisions, 2));
  release_idle_memory();
  passed = &backend;
  return device;
}

}  // namespace gyre::lab
