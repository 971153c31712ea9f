#include "lab/run/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "lab/run/diagnostics.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/support/machine.hpp"
#include "lab/tools/parity.hpp"

namespace gyre::lab {
namespace {

/// A projection that moves no matrix by more than this share of its norm has only rounded it.
constexpr double rounding_change = 1e-4;

/// The numbers that the optimizer keeps for each hidden weight, counted on a small matrix.
double state_per_weight(const optim::Settings& settings) {
  const Shape shape{64, 64};
  const Parameter sample{"sample", Role::hidden, Tensor::zeros(shape), Tensor::zeros(shape),
                         MatrixView::plain(shape)};
  double numbers = 0;
  for (const auto& entry : optim::Optimizer({sample}, optim::routes(settings)).state())
    numbers += entry.second.size();
  return numbers / shape.elements();
}

double training_bytes(const RunSettings& settings, const Dataset& data) {
  const TransformerConfig& model = settings.model;
  constexpr double f32 = sizeof(float);
  // A weight has its value, its gradient, the optimizer's state, a packed copy for each pass, and a copy to
  // measure a step from.
  const double per_weight = f32 * (3 + state_per_weight(settings.optimizer)) + 2 * size_of(settings.precision);
  const Workload work{model,          settings.device, settings.precision, Passes::forward_and_backward,
                      settings.batch, model.context,   settings.accumulate};
  const double batch = 3 * f32 * settings.batch * model.context;
  const Index text = data.training().tokens.size() + data.validation().tokens.size();
  return per_weight * model.parameter_count() + work.activation_bytes() + batch +
         (settings.device == Device::cpu ? text : 0);
}

const TransformerConfig& affordable_model(const RunSettings& settings, const Dataset& data) {
  require_memory(training_bytes(settings, data),
                 fmt::format("training {:.3g} parameters on batches of {} x {} tokens",
                             settings.model.parameter_count(), settings.batch, settings.model.context),
                 settings.device);
  return settings.model;
}

RunState with_vocabulary_size(RunState state) {
  state.settings.model.vocabulary = state.vocabulary.size();
  return state;
}

/// These change what the weights mean without changing their shapes.
void require_same_meaning(const RunSettings& settings, const RunSettings& saved) {
  const Given now = recorded_values(settings), before = recorded_values(saved);
  for (const char* name : {"tokenizer", "heads"}) {
    require(now.at(name) == before.at(name), "{} is {}, but the model of --init has {}", name, now.at(name),
            before.at(name));
  }
}

}  // namespace

Trainer::Trainer(RunState state, const Corpus& corpus)
    : state_(with_vocabulary_size(std::move(state))),
      data_(corpus, state_.vocabulary, state_.settings.data, state_.settings.model.context),
      model_(affordable_model(state_.settings, data_), state_.settings.seed, verified(state_.settings.device)),
      optimizer_(model_.parameters().all(), optim::routes(state_.settings.optimizer),
                 {.precision = state_.settings.precision, .clip = static_cast<float>(state_.settings.clip)}) {
  // A GPU's kernels refuse some sizes, and must do so before the run has written anything.
  if (model_.device() == Device::cuda) model_.logits(Tensor::of_ids({1, 1}, {0}));
}

Trainer Trainer::start(const RunSettings& settings, const SavedModel* init) {
  const bool inherits = init != nullptr && init->is_checkpoint();
  if (inherits) require_same_meaning(settings, init->state().settings);
  const Corpus corpus(settings.data);
  const Vocabulary vocabulary =
      inherits ? init->state().vocabulary
               : Vocabulary(settings.data.tokenizer, {corpus.text, corpus.validation_text});
  Trainer trainer({settings, vocabulary, corpus.fingerprint()}, corpus);
  if (init != nullptr) init->load_into(trainer.model_);
  const double change = trainer.optimizer_.project();
  require(init == nullptr || settings.project || change <= rounding_change,
          "{} would alter the weights of --init, one matrix by {:.3g}% of its norm; allow that with --project",
          settings.optimizer.optimizer, 100 * change);
  return trainer;
}

Trainer Trainer::resume(const RunSettings& settings, const SavedModel& checkpoint) {
  RunState state = checkpoint.state();
  state.settings = settings;
  const Corpus corpus(settings.data);
  const std::string& validation = settings.data.validation_source;
  require(corpus.fingerprint() == state.data_fingerprint,
          "cannot resume: the data in {}{} is not the saved run's", settings.data.source,
          validation.empty() ? "" : " or " + validation);
  Trainer trainer(state, corpus);
  checkpoint.load_into(trainer.model_);
  checkpoint.load_into(trainer.optimizer_);
  return trainer;
}

double Trainer::step(Index count) {
  require(count >= 1, "the steps to take must be at least 1, got {}", count);
  const RunSettings& settings = state_.settings;
  const Index last = state_.step + count;
  if (last % settings.eval_every != 0 && last != settings.schedule.steps) return take_steps(count);
  if (count > 1) take_steps(count - 1);
  const optim::WeightsBefore before(model_.parameters().all());
  const double loss = take_steps(1);
  update_ = before.summarize_change(optimizer_.recipe_of(Role::hidden).rate * settings.schedule.factor(last));
  return loss;
}

double Trainer::take_steps(Index count) {
  const std::vector<double> losses = train_steps(model_, optimizer_, count, [&](Index i) {
    const Index step = state_.step + 1 + i;
    return Step{batch(step), step_options(step), state_.settings.schedule.factor(step)};
  });
  state_.step += count;
  for (const double loss : losses) state_.loss_sum += loss;
  return losses.back();
}

Index Trainer::steps_at_once() const {
  constexpr double flops_between_waits = 2e12, most_steps = 50;
  const RunSettings& settings = state_.settings;
  if (settings.device == Device::cpu) return 1;
  const double flops = 6 * settings.model.parameter_count() * settings.batch * settings.model.context;
  return static_cast<Index>(std::clamp(flops_between_waits / flops, 1.0, most_steps));
}

Metrics Trainer::evaluate() {
  const Index step = state_.step;
  require_finite_weights(model_, step);
  const double train_nll =
      step == 0 ? compute_gradients(model_, batch(1), step_options(1))
                : std::exchange(state_.loss_sum, 0) / ((step - 1) % state_.settings.eval_every + 1);
  Metrics metrics = diagnose(model_, data_.validation(), state_.settings.precision);
  metrics.values.insert(metrics.values.begin(), {{"step", step}, {"train_nll", train_nll}});
  if (step > 0) {
    metrics.values.insert(metrics.values.end(), {{"grad_norm", optimizer_.gradient_norm()},
                                                 {"update_rms", update_.rms},
                                                 {"update_row_spread", update_.row_spread},
                                                 {"update_angle", update_.angle}});
    if (const auto share = optim::decayed_share(optimizer_, model_.parameters().all())) {
      metrics.values.emplace_back("decayed_share", *share);
    }
  }
  for (const auto& [name, value] : metrics.values) {
    if (!std::isfinite(value))
      throw Diverged(fmt::format("step {}: {} is not finite: the activations overflowed", step, name));
  }
  return metrics;
}

StepOptions Trainer::step_options(Index step) const {
  const RunSettings& settings = state_.settings;
  return {settings.precision, settings.accumulate, Random(settings.seed).fork("dropout").fork(step)};
}

}  // namespace gyre::lab
