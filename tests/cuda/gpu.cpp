#include "tests/cuda/gpu.hpp"

namespace gyre::test {

namespace parity = kernels::parity;

std::vector<parity::Case> cases_of(std::string_view kernel, std::vector<parity::Case> cases) {
  std::erase_if(cases, [&](const parity::Case& kernel_case) { return kernel_case.kernel != kernel; });
  return cases;
}

void expect_parity(const std::vector<parity::Case>& cases, const kernels::Backend& oracle) {
  EXPECT_FALSE(cases.empty());
  for (const parity::Finding& finding : parity::compare(cases, {&kernels::on(Device::cuda)}, oracle)) {
    EXPECT_LE(finding.error, finding.tolerance)
        << finding.kernel << " in " << name_of(finding.precision) << ": " << finding.worst_case;
  }
}

}  // namespace gyre::test
