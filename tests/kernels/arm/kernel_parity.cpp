// Runs every parity case on the backend that the CPU gets by default. It needs no test framework.

#include <fmt/core.h>

#include "kernels/parity/parity.hpp"

int main() {
  using namespace gyre;
  const auto findings = kernels::parity::compare(kernels::parity::cpu_cases(), {&kernels::on(Device::cpu)});
  bool passed = !findings.empty();
  for (const kernels::parity::Finding& finding : findings) {
    fmt::print("{} {} in {}: error {:.2g}, tolerance {:.2g}, at {}\n", finding.backend, finding.kernel,
               name_of(finding.precision), finding.error, finding.tolerance, finding.worst_case);
    passed = passed && finding.passed();
  }
  return passed ? 0 : 1;
}
