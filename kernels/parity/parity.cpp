#include "kernels/parity/parity.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace gyre::kernels::parity {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double error_of(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0, largest = 1;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] && std::isinf(actual[i])) continue;
    if (!std::isfinite(actual[i]) || !std::isfinite(expected[i])) return infinity;
    difference = std::max(difference, std::abs(double{actual[i]} - expected[i]));
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

Finding& finding_for(std::vector<Finding>& findings, const Case& kernel_case, const Backend& backend) {
  const auto found = std::ranges::find_if(findings, [&](const Finding& finding) {
    return finding.backend == backend.name && finding.kernel == kernel_case.kernel &&
           finding.precision == kernel_case.precision;
  });
  if (found != findings.end()) return *found;
  return findings.emplace_back(Finding{backend.name, kernel_case.kernel, kernel_case.precision});
}

}  // namespace

std::vector<Case> gpu_cases() {
  std::vector<Case> cases;
  add_gpu_elementwise_cases(cases);
  add_gpu_layer_cases(cases);
  return cases;
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  add_gemm_cases(cases);
  add_elementwise_cases(cases);
  add_layer_cases(cases);
  add_cap_cases(cases);
  return cases;
}

std::vector<std::vector<float>> run(const Case& kernel_case, const Backend& backend, Alignment alignment) {
  Operands operands(backend.device, alignment);
  kernel_case.call(backend, operands);
  return operands.collect_outputs();
}

std::vector<Finding> compare(const std::vector<Case>& cases, const std::vector<const Backend*>& backends,
                             const Backend& oracle) {
  std::vector<Finding> findings;
  for (const Case& kernel_case : cases) {
    const auto expected = run(kernel_case, oracle);
    for (const Backend* backend : backends) {
      if (!backend->multiplies(kernel_case.precision)) continue;
      double error = 0;
      std::string description = kernel_case.description;
      try {
        for (const Alignment alignment : {Alignment::odd, Alignment::vector}) {
          if (alignment == Alignment::vector && backend->device == Device::cpu) continue;
          const auto actual = run(kernel_case, *backend, alignment);
          for (std::size_t i = 0; i < actual.size(); ++i)
            error = std::max(error, error_of(actual[i], expected[i]));
        }
      } catch (const Error& failure) {
        error = infinity;
        description += std::string(": ") + failure.what();
      }
      Finding& finding = finding_for(findings, kernel_case, *backend);
      ++finding.cases;
      if (error / kernel_case.tolerance < finding.error / finding.tolerance) continue;
      finding.worst_case = description;
      finding.error = error;
      finding.tolerance = kernel_case.tolerance;
    }
  }
  return findings;
}

}  // namespace gyre::kernels::parity
