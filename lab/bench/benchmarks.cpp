#include "lab/bench/benchmarks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "lab/bench/product_count.hpp"
#include "lab/bench/timing.hpp"
#include "lab/data/random_batch.hpp"
#include "lab/support/distance.hpp"
#include "lab/support/machine.hpp"
#include "models/classifier.hpp"
#include "optim/svd.hpp"

namespace gyre::lab {
namespace {

using kernels::as_matrices;

/// One product with its operands.
class Product {
 public:
  Product(const ProductShape& shape, DType precision, Device device) {
    const DType stored = stored_as(precision);
    const auto operand = [&](Tensor& storage, Index rows, Index cols, bool transposed) {
      storage = Random(rows).normal(transposed ? Shape{cols, rows} : Shape{rows, cols}, 1, stored).to(device);
      return transposed ? as_matrices(storage).transposed() : as_matrices(storage);
    };
    c_ = Tensor::empty({shape.rows, shape.cols}, shape.pass == Pass::weight_gradient ? DType::f32 : stored,
                       device);
    op_ = {.c = as_matrices(c_),
           .a = operand(a_, shape.rows, shape.depth, shape.pass == Pass::weight_gradient),
           .b = operand(b_, shape.depth, shape.cols, shape.pass == Pass::forward),
           .precision = precision};
  }

  void run(const kernels::Backend& backend) const { backend.gemm(op_); }
  std::vector<float> result() const { return c_.values(); }
  double flops() const { return 2.0 * op_.c.size() * op_.a.cols; }

 private:
  Tensor a_, b_, c_;
  kernels::Gemm op_;
};

double operand_elements(const ProductShape& shape) {
  const double rows = shape.rows, cols = shape.cols;
  return rows * cols + (rows + cols) * shape.depth;
}

Contender on_yardstick(const BenchOptions& options, const std::function<void(const kernels::Backend&)>& work) {
  const kernels::Backend* blas = options.yardstick.backend;
  if (blas == nullptr) return {};
  return contender_of(options.device, [=] { work(*blas); });
}

std::array<ProductShape, 3> layer_products(Index tokens, Index out, Index in) {
  return {{{tokens, out, in, Pass::forward},
           {tokens, in, out, Pass::input_gradient},
           {out, in, tokens, Pass::weight_gradient}}};
}

/// The products of a model's hidden matrices are `shapes`, so many times.
struct HiddenProducts {
  std::vector<ProductShape> shapes;
  Index times = 1;
};

/// A mixture's experts, and latent attention, count as the plain layers.
HiddenProducts hidden_products(const ModelConfig& model, Index tokens) {
  if (const auto* config = std::get_if<TransformerConfig>(&model))
    return {block_products(tokens, config->width), config->layers};
  const auto& config = std::get<ClassifierConfig>(model);
  HiddenProducts products;
  for (Index layer = 0; layer + 1 < config.layers; ++layer) {
    std::ranges::copy(layer_products(tokens, config.width_before(layer + 1), config.width_before(layer)),
                      std::back_inserter(products.shapes));
  }
  return products;
}

/// A model with fresh weights, and a random batch for each step.
struct Pupil {
  std::unique_ptr<Model> model;
  std::function<Batch(Random)> batch;
};

Pupil pupil_of(const ModelConfig& model, Index sequences, Device device) {
  if (const auto* config = std::get_if<TransformerConfig>(&model)) {
    return {std::make_unique<Transformer>(*config, 0, device),
            [=](Random random) { return random_batch(*config, sequences, random); }};
  }
  const auto& config = std::get<ClassifierConfig>(model);
  // Drawing the images would take as long as the step, so only their labels change.
  const Tensor images = Random().normal({sequences, config.features});
  return {std::make_unique<Classifier>(config, 0, device),
          [=](Random random) { return Batch{images, random_ids({sequences}, config.classes, random)}; }};
}

double floor_ms(FunctionRef<void()> work) {
  double ms = 0;
  for (const auto& [precision, flops] : count_products(work))
    ms += flops / ceiling_gflops(kernels::on(Device::cpu), precision) / 1e6;
  return ms;
}

}  // namespace

std::vector<ProductShape> block_products(Index tokens, Index width) {
  std::vector<ProductShape> products;
  for (const auto& [out, in] : {std::pair(3, 1), {1, 1}, {4, 1}, {1, 4}})
    std::ranges::copy(layer_products(tokens, out * width, in * width), std::back_inserter(products));
  return products;
}

Timing time_gemm(const ProductShape& shape, const BenchOptions& options) {
  constexpr std::array passes{"x·Wᵀ", "dy·W", "dyᵀ·x"};
  const std::string name = fmt::format("{}x{}x{}", shape.rows, shape.cols, shape.depth);
  const Device device = options.device;
  require_memory(3 * sizeof(float) * operand_elements(shape), "a product of " + name, device);
  const Product ours(shape, options.precision, device), theirs(shape, options.yardstick_precision(), device);
  const kernels::Backend& backend = kernels::on(device);
  const auto ms = median_ms({contender_of(device, [&] { ours.run(backend); }),
                             on_yardstick(options, [&](const kernels::Backend& blas) { theirs.run(blas); })},
                            options.seconds);
  Timing timing{name + " " + passes[std::to_underlying(shape.pass)], ms[0], ms[1], ours.flops()};
  if (options.yardstick.has_bf16)
    timing.extras = {{"difference", relative_distance(ours.result(), theirs.result())}};
  return timing;
}

Timing time_polar(const Shape& shape, std::span<const optim::Quintic> steps, const BenchOptions& options) {
  const std::string name = fmt::format("{} of {}x{}", shape[0], shape[1], shape[2]);
  const double small = std::min(shape[1], shape[2]), large = std::max(shape[1], shape[2]);
  require_memory(sizeof(float) * small * large * (3.0 * shape[0] + 12), name);
  const Tensor x = Random().normal(shape).to(options.device), ours = x.empty_like(), theirs = x.empty_like();
  const std::vector<float> exact = optim::exact_polar(x[0], optim::NullSpace::keep).values();
  const auto iterate = [&](const kernels::Backend& backend, const Tensor& out) {
    backend.newton_schulz({as_matrices(out), as_matrices(x), steps, options.precision});
  };
  const auto ms =
      median_ms({contender_of(options.device, [&] { iterate(kernels::on(x), ours); }),
                 on_yardstick(options, [&](const kernels::Backend& blas) { iterate(blas, theirs); })},
                options.seconds);
  const double flops = small * small * (4 * large + 2 * small) * steps.size() * shape[0];
  const double yardstick_error =
      options.yardstick.backend != nullptr ? relative_distance(theirs[0].values(), exact) : NAN;
  return {name,
          ms[0],
          ms[1],
          flops,
          {{"error", relative_distance(ours[0].values(), exact)}, {"yardstick_error", yardstick_error}}};
}

Timing time_step(const ModelConfig& config, Index sequences, const optim::Settings& settings,
                 const BenchOptions& options) {
  std::visit([](const auto& sizes) { sizes.validate(); }, config);
  const Device device = options.device;
  const auto* transformer = std::get_if<TransformerConfig>(&config);
  const Workload work{config,
                      device,
                      options.precision,
                      Passes::forward_and_backward,
                      sequences,
                      transformer != nullptr ? transformer->context : 1};
  const HiddenProducts hidden = hidden_products(config, sequences * work.positions);
  double elements = 6 * parameter_count(config);
  for (const ProductShape& shape : hidden.shapes) elements += operand_elements(shape);
  require_memory(sizeof(float) * elements + work.activation_bytes(), "timing this step", device);

  const Pupil pupil = pupil_of(config, sequences, device);
  const Model& model = *pupil.model;
  optim::Optimizer optimizer(model.parameters().all(), optim::routes(settings), {stored_as(options.precision)});
  optimizer.project();
  const auto next_batch = [&] { return pupil.batch(Random(optimizer.steps_taken())); };
  const auto take_steps = [&](Index count) {
    train_steps(model, optimizer, count, [&](Index) { return Step{next_batch(), {options.precision}}; });
  };
  const Index repeats = repeats_for(device, [&] { take_steps(1); });

  std::vector<Product> products;
  double flops = 0;
  for (const ProductShape& shape : hidden.shapes)
    flops += products.emplace_back(shape, options.yardstick_precision(), device).flops();
  const auto multiply = [&](const kernels::Backend& blas) {
    for (const Product& product : products) product.run(blas);
  };
  const auto ms =
      median_ms({{[&] { take_steps(repeats); }, repeats}, on_yardstick(options, multiply)}, options.seconds);
  const auto differentiate_next_batch = [&] {
    compute_gradients(model, next_batch(),
                      {.precision = options.precision, .watch_logits = optimizer.reads_logits()});
  };
  const double optimizer_ms =
      median_ms_after(differentiate_next_batch, [&] { optimizer.step(); }, options.seconds / 4);
  Timing timing{
      settings.optimizer, ms[0], ms[1] * hidden.times, flops * hidden.times, {{"optimizer_ms", optimizer_ms}}};
  if (device == Device::cpu) timing.extras.emplace_back("floor_ms", floor_ms([&] { take_steps(1); }));
  return timing;
}

}  // namespace gyre::lab
