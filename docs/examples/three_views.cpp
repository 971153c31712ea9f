// One optimizer over a convolution, a bank of experts and a dense layer: a view says what each one's matrices
// are. The model learns which half of an 8×8 image holds a bright 2×2 spot.

#include <fmt/core.h>

#include "autograd/tape.hpp"
#include "models/parameter_set.hpp"
#include "optim/recipes.hpp"

namespace {

using namespace gyre;

constexpr Index images = 128, side = 8, patch = 4, patches = 4, channels = 8;

struct Model {
  ParameterSet parameters{Random(7)};
  Var kernel = add("kernel", {channels, 1, patch, patch}, MatrixView::convolution);
  Var experts = add("experts", {patches, channels, channels}, MatrixView::expert_bank);
  Linear dense = parameters.add_linear("dense", Role::hidden, 2, channels);

  Var add(const std::string& name, const Shape& shape, MatrixView (*view_of)(const Shape&)) {
    return parameters.add(name, Role::hidden, Random(7).fork(name).normal(shape, 0.2F), view_of(shape));
  }

  /// A convolution of stride 4 is one product on the patches. Each place in the image then has its own expert.
  Var logits(const Var& pixels) const {
    const Var features = gelu(linear(pixels, {reshape(kernel, {channels, patch * patch})}));
    const Var refined = gelu(matmul(features, transpose(experts)));
    return linear(reshape(mean(refined, 0), {images, channels}), dense);
  }
};

}  // namespace

int main() {
  const Tensor pixels = Random(1).normal({patches, images, patch * patch}, 0.5F);
  std::vector<std::int32_t> halves;
  for (Index image = 0; image < images; ++image) {
    const Index top = 2 * Random(2).below(side / 2, image), left = 2 * Random(3).below(side / 2, image);
    for (const Index i : {0, 1, 2, 3}) {
      const Index y = top + i / 2, x = left + i % 2;
      pixels[y / patch * 2 + x / patch][image].span()[y % patch * patch + x % patch] += 2;
    }
    halves.push_back(top < side / 2 ? 0 : 1);
  }
  const Tensor targets = Tensor::of_ids({images}, halves);

  int failures = 0;
  for (const char* name : {"muon", "normuon", "dion", "softcap"}) {
    const Model model;
    optim::Optimizer optimizer(model.parameters.all(), optim::routes(optim::defaults(name)));
    optimizer.project();
    std::vector<double> losses;
    for (int step = 0; step < 300; ++step) {
      losses.push_back(differentiate(model.parameters.leaves(),
                                     [&] { return cross_entropy(model.logits(Var(pixels)), targets); }));
      optimizer.step();
    }
    fmt::print("{:8} loss {:.3f} → {:.3f}\n", name, losses.front(), losses.back());
    failures += losses.back() < losses.front() / 2 ? 0 : 1;
  }
  return failures;
}
