#include "optim/stages.hpp"

namespace gyre::optim {

double DecayOptions::share_of_weight(const Update& update) const {
  switch (rate) {
    case DecayRate::decoupled: return update.rate * strength;
    case DecayRate::scheduled: return update.rate * strength * update.schedule_factor;
    case DecayRate::squared: return update.rate * strength * update.rate * update.scale;
  }
  return 0;
}

namespace stages {
namespace {

using kernels::MapOp;

Stage plain_decay(const DecayOptions& options) {
  const auto apply = [=](Slot& slot, Update& update) {
    if (options.strength > 0) scale(slot.weight, 1 - options.share_of_weight(update), slot.weight);
  };
  const auto describe = [=](const Slot&, Update& update, kernels::FusedStep& step) {
    step.keep = 1 - options.share_of_weight(update);
  };
  return {.name = "decay", .apply = apply, .describe = describe};
}

Stage masked_decay(const DecayOptions& options) {
  const auto start = [](Slot& slot) { slot.add("decay.share", {1}); };
  const auto apply = [=](Slot& slot, Update& update) {
    const Tensor &weight = slot.weight, &share = slot["decay.share"];
    const Tensor mask =
        mapped(MapOp::agree, weight, options.guide.empty() ? update.direction : slot[options.guide]);
    mean(share, mask);
    if (options.mode == DecayMode::random) {
      kernels::on(mask).uniform({mask.data(), mask.size(), options.random.fork(slot.name).fork(update.step)});
      combine(mask, -1, mask, 1, share);
      map(MapOp::sign, mask, mask);
      clamp(mask, 0, 1);
    }
    add_product(weight, -options.share_of_weight(update), weight, mask);
  };
  return {.name = "decay", .start = start, .apply = apply};
}

}  // namespace

Stage decay(const DecayOptions& options) {
  return options.mode == DecayMode::plain || options.strength == 0 ? plain_decay(options)
                                                                   : masked_decay(options);
}

}  // namespace stages
}  // namespace gyre::optim
