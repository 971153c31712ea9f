#include "lab/run/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "lab/data/tokenizer_files.hpp"

namespace gyre::lab {
namespace {

/// A projection that moves no matrix by more than this share of its norm has only rounded it.
constexpr double rounding_change = 1e-4;

/// These change what the weights mean without changing their shapes.
void require_same_meaning(const RunSettings& settings, const RunState& saved) {
  const Given now = recorded_values(settings), before = recorded_values(saved.settings);
  for (const std::string name : {"model", "tokenizer", "heads"}) {
    if (!now.contains(name) || (name == "tokenizer" && saved.lacks_tokenizer())) continue;
    require(now.at(name) == before.at(name), "{} is {}, but the model of --init has {}", name, now.at(name),
            before.at(name));
  }
  const std::string& folder = settings.data.tokenizer_folder;
  if (const BytePairs* own = saved.vocabulary.byte_pairs(); own != nullptr && !folder.empty()) {
    require(read_tokenizer(folder).tables() == own->tables(),
            "the model of --init has another tokenizer than {}", folder);
  }
}

}  // namespace

Trainer::Trainer(RunState state, Encoding encoding, Seed seed, const Ranks& ranks)
    : state_(std::move(state)),
      task_(make_task(state_, encoding, seed, ranks)),
      optimizer_(model().parameters().all(), optim::routes(state_.settings.optimizer),
                 {.precision = stored_as(state_.settings.precision),
                  .clip = static_cast<float>(state_.settings.clip),
                  .peers = ranks.count() > 1 ? &ranks : nullptr}) {}

Trainer Trainer::start(const RunSettings& settings, const SavedModel* init, const Ranks& ranks) {
  const bool inherits = init != nullptr && !init->is_bare();
  RunState state{settings};
  if (inherits) {
    require_same_meaning(settings, init->state());
    state.vocabulary = init->state().vocabulary;
    state.images = init->state().images;
  }
  Trainer trainer(state, inherits && !init->state().lacks_tokenizer() ? Encoding::keep : Encoding::fit,
                  init == nullptr ? Seed(settings.seed) : std::nullopt, ranks);
  if (init != nullptr) init->load_into(trainer.model());
  const double change = trainer.optimizer_.project();
  require(init == nullptr || settings.project || change <= rounding_change,
          "{} would alter the weights of --init, one matrix by {:.3g}% of its norm; allow that with --project",
          settings.optimizer.optimizer, 100 * change);
  return trainer;
}

Trainer Trainer::resume(const RunSettings& settings, const SavedModel& checkpoint, const Ranks& ranks) {
  RunState state = checkpoint.state();
  state.settings = settings;
  Trainer trainer(state, Encoding::keep, std::nullopt, ranks);
  checkpoint.load_into(trainer.model());
  checkpoint.load_into(trainer.optimizer_);
  return trainer;
}

double Trainer::step(Index count) {
  require(count >= 1, "the steps to take must be at least 1, got {}", count);
  const RunSettings& settings = state_.settings;
  const Index last = state_.step + count;
  const bool ends_at_evaluation = last % settings.eval_every == 0 || last == settings.schedule.steps;
  std::optional<optim::WeightsBefore> before;
  const auto step_of = [&](Index i) {
    const Index number = state_.step + 1 + i;
    Step step{batch(number), step_options(number), settings.schedule.factor(number)};
    if (number == last && ends_at_evaluation)
      step.before_update = [&] { before.emplace(model().parameters().all()); };
    return step;
  };
  const std::vector<double> losses = train_steps(model(), optimizer_, count, step_of, ranks());
  state_.step = last;
  for (const double loss : losses) state_.loss_sum += loss;
  if (before)
    update_ =
        before->summarize_change(optimizer_.recipe_of(Role::hidden).rate * settings.schedule.factor(last));
  return losses.back();
}

double flops_per_step(const RunSettings& settings) {
  return 6 * parameter_count(settings.sizes()) * settings.batch * settings.positions();
}

Index Trainer::steps_at_once() const {
  constexpr double flops_between_waits = 2e12, most_steps = 50;
  const RunSettings& settings = state_.settings;
  if (settings.device == Device::cpu) return 1;
  return static_cast<Index>(std::clamp(flops_between_waits / flops_per_step(settings), 1.0, most_steps));
}

Metrics Trainer::evaluate() {
  const Index step = state_.step;
  double first_loss = 0;
  ranks().agree([&] {
    require_finite_weights(model(), step);
    if (step == 0) first_loss = compute_gradients(model(), batch(1), step_options(1));
  });
  optimizer_.gather_state();
  const double train_nll =
      step == 0 ? ranks().sum(first_loss)
                : std::exchange(state_.loss_sum, 0) / ((step - 1) % state_.settings.eval_every + 1);
  Metrics metrics = task_->diagnose(stored_as(state_.settings.precision));
  metrics.values.insert(metrics.values.begin(), {{"step", step}, {"train_nll", train_nll}});
  if (step > 0) {
    metrics.values.insert(metrics.values.end(), {{"grad_norm", optimizer_.gradient_norm()},
                                                 {"update_rms", update_.rms},
                                                 {"update_row_spread", update_.row_spread},
                                                 {"update_angle", update_.angle}});
    if (const auto share = optim::decayed_share(optimizer_, model().parameters().all())) {
      metrics.values.emplace_back("decayed_share", *share);
    }
  }
  ranks().agree([&] {
    for (const auto& [name, value] : metrics.values) {
      if (!std::isfinite(value))
        throw Diverged(fmt::format("step {}: {} is not finite: the activations overflowed", step, name));
    }
  });
  return metrics;
}

void Trainer::save(const Path& path) {
  optimizer_.gather_state();
  ranks().on_first([&] { save_checkpoint(path, state_, model(), optimizer_); });
}

StepOptions Trainer::step_options(Index step) const {
  const RunSettings& settings = state_.settings;
  return {settings.precision, settings.accumulate, Random(settings.seed).fork("dropout").fork(step)};
}

}  // namespace gyre::lab
