#include <array>
#include <vector>

#include "kernels/cuda/adam.cuh"
#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/polar.cuh"
#include "kernels/flow.hpp"

namespace gyre::kernels::cuda {

bool fuses(const FusedStep& step) { return step.rule != FusedStep::Rule::dervish || fits_on_chip(step); }

void fused_steps(std::span<const FusedStep> steps) {
  constexpr std::array runners{polar_steps_on_chip, polar_steps_tiled, adam_steps};
  std::array<std::vector<FusedStep>, runners.size()> lists;
  for (const FusedStep& step : steps) {
    lists[step.rule == FusedStep::Rule::adam ? 2 : fits_on_chip(step) ? 0 : 1].push_back(step);
  }
  side_by_side(Device::cuda, runners.size(), [&](Index i) { runners[i](lists[i]); });
}

/// This is Muon without momentum, from a weight that is not kept.
void newton_schulz(const NewtonSchulz& op) {
  if (op.x.size() == 0) return;
  const FusedStep step{.rule = FusedStep::Rule::muon,
                       .weight = op.out,
                       .gradient = op.x.at<float>(0, 0),
                       .keep = 0,
                       .rate = -1,
                       .steps = op.steps,
                       .precision = op.precision,
                       .normalize = op.normalize};
  (fits_on_chip(step) ? polar_steps_on_chip : polar_steps_tiled)({&step, 1});
}

}  // namespace gyre::kernels::cuda
