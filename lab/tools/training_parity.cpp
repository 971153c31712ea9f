#include <cmath>

#include "core/error.hpp"
#include "lab/data/random_batch.hpp"
#include "lab/support/distance.hpp"
#include "lab/tools/parity.hpp"
#include "optim/recipes.hpp"

namespace gyre::lab {
namespace {

constexpr TransformerConfig small_model{
    .vocabulary = 19, .layers = 2, .heads = 3, .width = 18, .context = 13, .dropout = 0.1F};
constexpr Index sequences = 5;

/// Numbers that every backend should reproduce, to a relative distance in each precision.
struct Observation {
  std::string name;
  std::vector<float> values;
  double f32_tolerance, bf16_tolerance;

  double tolerance(DType precision) const {
    return precision == DType::f32 ? f32_tolerance : bf16_tolerance * (precision == DType::i8 ? 2 : 1);
  }
};

std::vector<float> all_weights(const ParameterSet& parameters) {
  std::vector<float> weights;
  for (const Parameter& parameter : parameters.all()) {
    const std::vector<float> values = parameter.value.values();
    weights.insert(weights.end(), values.begin(), values.end());
  }
  return weights;
}

void observe_gradients(std::vector<Observation>& observations, Device device, DType precision) {
  const Transformer model(small_model, 0, device);
  const Batch batch = random_batch(small_model, sequences, Random());
  {
    const PackedWeights packed = model.parameters().pack(precision, Passes::forward);
    const Var logits = model.logits(batch.inputs, {.precision = stored_as(precision)});
    observations.push_back({"logits", logits.value().values(), 1e-5, 0.02});
  }
  compute_gradients(model, batch, {.precision = precision, .accumulate = 2});
  for (const Parameter& parameter : model.parameters().all()) {
    observations.push_back({"gradient of " + parameter.name, parameter.gradient.values(), 1e-5, 0.03});
  }
}

/// Of the weights, in f32 and in bf16. Adam and Newton-Schulz lift a gradient's smallest parts, and their
/// rounding, to full size. Lion's signs, Dion's bases, Dion2's choices and SSO's search jump with them.
std::pair<double, double> weight_tolerances(const std::string& optimizer) {
  if (optimizer == "lion" || optimizer == "dion" || optimizer == "dion2") return {5e-3, 0.3};
  if (optimizer == "sso") return {3e-4, 0.3};
  if (optimizer == "softcap" || optimizer == "muown") return {5e-5, 0.2};
  return {5e-5, 0.12};
}

void observe_steps(std::vector<Observation>& observations, const std::string& name, Device device,
                   DType precision, Index steps) {
  const Transformer model(small_model, 0, device);
  optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults(name)), {precision});
  optimizer.project();
  const std::vector<float> start = all_weights(model.parameters());
  std::vector<float> losses(steps);
  for (Index step = 0; step < steps; ++step) {
    losses[step] = train_step(model, optimizer, random_batch(small_model, sequences, Random(step)),
                              {.precision = precision, .dropout = Random(step)});
  }
  std::vector<float> movement = all_weights(model.parameters());
  for (std::size_t i = 0; i < start.size(); ++i) movement[i] -= start[i];
  observations.push_back({fmt::format("{} steps of {}: losses", steps, name), losses, 1e-5, 0.002});
  const auto [in_f32, in_bf16] = weight_tolerances(name);
  observations.push_back({fmt::format("{} steps of {}: weights", steps, name), movement, in_f32, in_bf16});
}

/// The weights' movement. The rate changes, so a GPU's second step runs an updated graph.
std::vector<float> large_muon_steps(Device device, DType precision) {
  ParameterSet parameters(Random(), device);
  // A GPU gives the first to a cluster of blocks, where it has them. The second is too long to stay on chip.
  for (const Shape& shape : {Shape{128, 256}, Shape{5, 4100}})
    parameters.add(shape.text(), Role::hidden, Tensor::zeros(shape));
  optim::Optimizer optimizer(parameters.all(), optim::routes(optim::defaults("muon")), {precision});
  for (const int step : {1, 2}) {
    for (const Parameter& each : parameters.all())
      each.gradient.copy_from(Random(step).normal(each.value.shape()));
    optimizer.step(step);
  }
  return all_weights(parameters);
}

std::vector<Observation> observe(const kernels::Backend& backend, DType precision, Index steps,
                                 const std::vector<std::string>& optimizers) {
  const kernels::UseBackend in_use(backend);
  std::vector<Observation> observations;
  observe_gradients(observations, backend.device, precision);
  if (precision == DType::i8) return observations;  // The optimizers have no int8.
  for (const std::string& name : optimizers)
    observe_steps(observations, name, backend.device, precision, steps);
  return observations;
}

}  // namespace

std::vector<kernels::parity::Finding> compare_training(const std::vector<const kernels::Backend*>& backends,
                                                       const std::vector<DType>& precisions, Index steps,
                                                       const std::vector<std::string>& optimizers) {
  std::vector<kernels::parity::Finding> findings;
  for (const DType precision : precisions) {
    const std::vector<Observation> expected =
        observe(kernels::reference_backend(), precision, steps, optimizers);
    for (const kernels::Backend* backend : backends) {
      if (!backend->multiplies(precision)) continue;
      try {
        const std::vector<Observation> actual = observe(*backend, precision, steps, optimizers);
        for (std::size_t i = 0; i < actual.size(); ++i) {
          const Observation& seen = actual[i];
          findings.push_back({backend->name, seen.name, precision, 1, seen.name,
                              relative_distance(seen.values, expected[i].values), seen.tolerance(precision)});
        }
      } catch (const Diverged& failure) {
        findings.push_back({backend->name, "training", precision, 1, failure.what(), INFINITY, 0});
      }
    }
  }
  return findings;
}

kernels::parity::Finding compare_large_steps(const kernels::Backend& gpu, DType precision) {
  const kernels::UseBackend in_use(gpu);
  const double error =
      relative_distance(large_muon_steps(gpu.device, precision), large_muon_steps(Device::cpu, precision));
  return {gpu.name, "muon, large, against the CPU",       precision, 1, "2 steps",
          error,    precision == DType::f32 ? 1e-4 : 0.05};
}

}  // namespace gyre::lab
