// The transformer's variants and the classifier on a GPU.

#include "kernels/cuda/queue.hpp"
#include "lab/data/random_batch.hpp"
#include "lab/run/diagnostics.hpp"
#include "optim/recipes.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/models/fixtures.hpp"

namespace gyre::test {
namespace {

constexpr TransformerConfig one_block{.vocabulary = 11, .layers = 1, .heads = 2, .width = 16, .context = 7};

class CudaModels : public Cuda {};

/// The first gradients, and the losses of two steps.
Tensors outcome(const Model& model, const lab::Batch& batch, DType precision) {
  lab::compute_gradients(model, batch, {.precision = precision, .accumulate = 2, .watch_logits = true});
  Tensors all = copy_gradients(model.parameters().leaves());
  if (model.logit_peaks()) all.push_back(model.logit_peaks().clone());
  optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults("muon")));
  const std::vector<double> losses =
      lab::train_steps(model, optimizer, 2, [&](Index) { return lab::Step{batch, {precision}}; });
  all.push_back(Tensor::of({2}, {losses.begin(), losses.end()}));
  return all;
}

double tolerance(DType precision) { return precision == DType::f32 ? 1e-3 : 0.1; }

TEST_F(CudaModels, VariantsMatchTheCpu) {
  const lab::Batch batch = lab::random_batch(one_block, 2, Random(1));
  for (const auto& [name, config] : variants(one_block)) {
    for (const DType precision : {DType::f32, DType::bf16}) {
      const Transformer on_cpu(config, 3), on_gpu(config, 3, Device::cuda);
      EXPECT_NEAR(lab::attention_logit_bounds(on_gpu)[0][1] / lab::attention_logit_bounds(on_cpu)[0][1], 1,
                  1e-4)
          << name;
      EXPECT_LT(relative_error(outcome(on_gpu, batch, precision), outcome(on_cpu, batch, precision)),
                tolerance(precision))
          << name;
    }
  }
}

TEST_F(CudaModels, OnlyAMixtureKeepsAStepFromBeingOneGraph) {
  const lab::Batch batch = lab::random_batch(one_block, 2, Random(1));
  for (const auto& [name, config] : variants(one_block)) {
    const Transformer model(config, 3, Device::cuda);
    optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults("muon")));
    const Index before = kernels::cuda::traffic().graph_launches;
    lab::train_step(model, optimizer, batch, {});
    EXPECT_EQ(kernels::cuda::traffic().graph_launches - before, config.experts > 1 ? 0 : 1) << name;
  }
}

TEST_F(CudaModels, ACacheGivesTheLogitsOfTheWholeForwardPass) {
  const Tensor tokens = random_tokens(1, 5);
  for (const auto& [name, config] : variants(one_block)) {
    const Transformer model(config, 3, Device::cuda);
    std::vector<KeyValueCache> cache = model.new_cache(1, DType::f32);
    model.logits(columns(tokens, 0, 4), {.cache = &cache});
    const Tensor last = model.logits(columns(tokens, 4, 1), {.cache = &cache}).value();
    EXPECT_LT(relative_error(last[0][0], model.logits(tokens).value()[0][4]), 1e-5) << name;
  }
}

TEST_F(CudaModels, TheClassifierMatchesTheCpu) {
  const ClassifierConfig config{.features = 3, .classes = 4, .width = 24};
  const lab::Images images{3, {1, 9, 4, 0, 7, 7, 8, 2, 5, 3, 3, 9}, {0, 3, 1, 2}};
  const lab::ImageFormat format{3, 4, 5, 3};
  const lab::Batch batch = format.batch(images, std::vector<Index>{0, 1, 2, 3});
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Classifier on_cpu(config, 3), on_gpu(config, 3, Device::cuda);
    EXPECT_NEAR(lab::diagnose(on_gpu, images, format, precision)["val_nll"],
                lab::diagnose(on_cpu, images, format, precision)["val_nll"], tolerance(precision));
    EXPECT_LT(relative_error(outcome(on_gpu, batch, precision), outcome(on_cpu, batch, precision)),
              tolerance(precision));
  }
}

}  // namespace
}  // namespace gyre::test
