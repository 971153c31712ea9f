// The Python package's steps on a GPU, over tensors and state that the caller keeps.

#include "optim/python/batch.hpp"

#include "kernels/cuda/queue.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/optim/fixtures.hpp"

namespace gyre::test {
namespace {

using optim::python::Batch;

/// A matrix under the named optimizer and a gain under Adam, each one float off any wider alignment.
struct Caller {
  Caller(const char* optimizer, Device device) : device(device) {
    const auto lend = [this](const std::string& name, const std::string& key, const Shape& shape) {
      if (!state.contains(name + key)) state[name + key] = foreign(Tensor::zeros(shape));
      return state[name + key];
    };
    for (Parameter parameter : {hidden({12, 20}, {}, 2), parameter_of("gain", Role::gain, {7})}) {
      parameter.value = foreign(parameter.value);
      parameter.gradient = foreign(parameter.gradient);
      batches.push_back({optim::defaults(optimizer), {.lender = lend}, {}, false, {parameter}});
    }
    optim::python::project(batches);
  }

  Tensor foreign(const Tensor& values) const {
    const auto memory = std::make_shared<Tensor>(Tensor::empty({values.size() + 1}, DType::f32, device));
    Tensor tensor = Tensor::over(memory->data() + 1, values.shape(), DType::f32, device, memory);
    tensor.copy_from(values);
    return tensor;
  }

  void draw() const {
    for (const Batch& batch : batches) draw_gradients(batch.parameters, batch.options.steps_taken);
  }

  void step() {
    const auto work = [&] { optim::python::step(batches); };
    device == Device::cuda ? kernels::cuda::in_stream(0, nullptr, work) : work();
    for (Batch& batch : batches) ++batch.options.steps_taken;
  }

  const Parameter& parameter(int i) const { return batches[i].parameters[0]; }

  Device device;
  std::map<std::string, Tensor> state;
  std::vector<Batch> batches;
};

TEST_F(Cuda, ACallersTensorsTakeTheStepsOfTheCpu) {
  for (const char* optimizer : {"muon", "dervish", "tether"}) {
    Caller here(optimizer, Device::cpu), there(optimizer, Device::cuda);
    for (Caller* caller : {&here, &there, &here, &there}) {
      caller->draw();
      caller->step();
    }
    for (const int i : {0, 1})
      EXPECT_LT(relative_error(there.parameter(i).value, here.parameter(i).value), 1e-4) << optimizer;
  }
}

TEST_F(Cuda, OneBadGradientHoldsBackAllOfACallersBatches) {
  Caller caller("muon", Device::cuda);
  caller.draw();
  caller.parameter(1).gradient.copy_from(Tensor::full({7}, INFINITY));
  const std::vector<float> before = caller.parameter(0).value.values();
  EXPECT_THAT([&] { caller.step(); }, fails_with<Diverged>("the gradient of gain"));
  EXPECT_EQ(caller.parameter(0).value.values(), before);
  EXPECT_THAT(caller.state.at("wmomentum.mean").values(), testing::Each(0));
}

}  // namespace
}  // namespace gyre::test
