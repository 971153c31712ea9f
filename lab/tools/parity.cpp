#include "lab/tools/parity.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "core/error.hpp"
#include "kernels/flow.hpp"

namespace gyre::lab {
namespace {

namespace parity = kernels::parity;
using parity::Case;
using parity::Finding;

/// Of each kernel in each of the precisions, at most so many cases, from all over its table.
std::vector<Case> chosen(const std::vector<Case>& cases, const std::vector<DType>& precisions, Index most) {
  std::map<std::pair<std::string, DType>, Index> totals, seen;
  for (const Case& each : cases) ++totals[{each.kernel, each.precision}];
  std::vector<Case> sample;
  for (const Case& each : cases) {
    const std::pair key(each.kernel, each.precision);
    const Index total = totals[key], place = seen[key]++, taken = std::min(total, most);
    const auto taken_before = [&](Index end) { return (2 * end * taken + total) / (2 * total); };
    const bool is_wanted = std::ranges::contains(precisions, each.precision);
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

/// The cases that reach a GPU's other paths.
std::vector<Finding> compare_wide_paths(const kernels::Backend& gpu, const std::vector<DType>& precisions,
                                        Index most_cases) {
  std::vector<Finding> findings;
  const auto add = [&](const std::vector<Case>& cases, const kernels::Backend& oracle, const char* remark) {
    for (Finding& finding : parity::compare(chosen(cases, precisions, most_cases), {&gpu}, oracle)) {
      finding.kernel += remark;
      findings.push_back(finding);
    }
  };
  add(parity::gpu_cases(), kernels::reference_backend(), ", wide paths");
  add(parity::large_product_cases(gpu.queue->multiprocessors()), kernels::on(Device::cpu),
      ", large, against the CPU");
  for (const DType precision : precisions) findings.push_back(compare_large_steps(gpu, precision));
  return findings;
}

}  // namespace

std::vector<Finding> compare_kernels(const std::vector<const kernels::Backend*>& backends,
                                     const std::vector<DType>& precisions) {
  constexpr Index all = std::numeric_limits<int>::max();
  std::vector<Finding> findings = parity::compare(chosen(parity::cpu_cases(), precisions, all), backends);
  for (const kernels::Backend* backend : backends) {
    if (backend->queue == nullptr) continue;
    std::ranges::move(compare_wide_paths(*backend, precisions, all), std::back_inserter(findings));
  }
  return findings;
}

Device verified(Device device, DType precision, const std::string& optimizer) {
  static std::map<std::pair<const kernels::Backend*, DType>, std::set<std::string>> passed;
  if (device == Device::cpu) return device;
  const kernels::Backend& backend = kernels::on(device);
  std::set<std::string>& optimizers = passed[{&backend, precision}];
  if (optimizers.contains(optimizer)) return device;
  if (optimizers.empty()) {
    // Work in bf16 has its share of kernels in f32.
    require_passed(parity::compare(chosen(parity::all_cases(), {DType::f32, precision}, 2), {&backend}));
    require_passed(compare_wide_paths(backend, {precision}, 1));
  }
  // The second step is the first to run an updated graph.
  require_passed(compare_training({&backend}, {precision}, 2, {optimizer}));
  release_idle_memory();
  optimizers.insert(optimizer);
  return device;
}

}  // namespace gyre::lab
