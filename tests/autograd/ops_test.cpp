#include <functional>

#include "autograd/arithmetic.hpp"
#include "autograd/gradient_check.hpp"
#include "autograd/packed_weights.hpp"
#include "kernels/backend.hpp"
#include "tests/autograd/fixtures.hpp"

namespace gyre::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;
using Function = std::function<Var(const Vars&)>;

Var scalar(float value) { return Var(Tensor::full({}, value)); }
Var zeros(const Shape& shape) { return Var(Tensor::zeros(shape)); }
Var positive(const Var& x) { return x * x + scalar(0.5F); }
Tensor six_ids() { return Tensor::of_ids({2, 3}, {4, 0, 4, 2, 1, 4}); }
std::vector<kernels::Quintic> quintics() { return {{3.4445, -4.7750, 2.0315}, {1.5, -0.5, 0}}; }

/// The function's result, then each leaf's gradient.
Tensors outcome(const Function& function, const Vars& leaves) {
  differentiate(leaves, [&] { return probe(function(leaves)); });
  Tensors all = copy_gradients(leaves);
  all.insert(all.begin(), function(leaves).value());
  return all;
}

// The fused ops, written in simple ones.

Var plain_linear(const Var& x, const Linear& layer) { return matmul(x, transpose(layer.weight)) + layer.bias; }

Var plain_tanh_gelu(const Var& x) { return 0.5F * (x + x * tanh(0.79788456F * (x + 0.044715F * x * x * x))); }

Var plain_layer_norm(const Var& x, const Norm& norm) {
  const Var centred = x - mean(x, -1);
  return centred / sqrt(mean(centred * centred, -1) + scalar(norm.epsilon)) * norm.gain + norm.shift;
}

Var softmax(const Var& logits) { return exp(logits) / sum(exp(logits), -1); }

Var masked_logits(const Var& q, const Var& k) {
  const Index positions = q.shape()[1];
  const Tensor mask = Tensor::zeros({positions, positions});
  for (Index i = 0; i < positions; ++i) std::ranges::fill(mask[i].span().subspan(i + 1), -60);
  return 1 / std::sqrt(static_cast<float>(q.shape()[2])) * matmul(q, transpose(k)) + Var(mask);
}

Var plain_attention(const Var& qkv, Index heads, const Tensor& table) {
  const Index size = qkv.shape()[2] / 3 / heads;
  Var out = zeros(qkv.shape().with(2, 0));
  for (Index head = 0; head < heads; ++head) {
    const auto part = [&](Index third) { return slice(qkv, 2, (third * heads + head) * size, size); };
    const auto turn = [&](const Var& x) { return table ? rope(x, table) : x; };
    out = concatenate(out, matmul(softmax(masked_logits(turn(part(0)), turn(part(1)))), part(2)), 2);
  }
  return out;
}

Var one_hot(const Tensor& ids, Index classes) {
  const Tensor rows = Tensor::zeros(ids.shape().appended(classes));
  for (Index i = 0; i < ids.size(); ++i) rows.span()[i * classes + ids.span<std::int32_t>()[i]] = 1;
  return Var(rows);
}

struct Case {
  const char* name;
  std::vector<Shape> shapes;
  Function function;
  /// The same in simple ops, if it is fused.
  Function plain;
};

std::vector<Case> simple_cases() {
  return {
      {"add", {{3, 5}, {3, 5}}, [](auto& v) { return v[0] + v[1]; }},
      {"add to itself", {{7}}, [](auto& v) { return exp(v[0]) + v[0] + v[0]; }},
      {"add, both broadcast", {{2, 1, 5}, {3, 1}}, [](auto& v) { return v[0] + v[1]; }},
      {"subtract", {{5}, {2, 3, 5}}, [](auto& v) { return (v[0] - v[1]) * (v[1] - v[0]); }},
      {"multiply by a scalar", {{3, 5}, {}}, [](auto& v) { return v[0] * v[1]; }},
      {"multiply, five runs", {{2, 1, 3, 1, 2}, {3, 1, 2, 1}}, [](auto& v) { return v[0] * v[1]; }},
      {"divide", {{3, 1}, {2, 1, 5}}, [](auto& v) { return v[0] / positive(v[1]); }},
      {"scale", {{17}}, [](auto& v) { return -2.5F * v[0]; }},
      {"exp", {{17}}, [](auto& v) { return exp(v[0]); }},
      {"log", {{17}}, [](auto& v) { return log(positive(v[0])); }},
      {"sqrt", {{17}}, [](auto& v) { return sqrt(positive(v[0])); }},
      {"tanh", {{17}}, [](auto& v) { return tanh(v[0]); }},
      {"relu", {{4}}, [](auto& v) { return relu(positive(v[0]) * constant({2, 1}, {1, -1})); }},
      {"gelu", {{17}}, [](auto& v) { return gelu(v[0]); }},
      {"sum and mean", {{3, 5}}, [](auto& v) { return sum(v[0]) * mean(v[0]); }},
      {"sum and mean of an axis", {{2, 3, 5}}, [](auto& v) { return sum(v[0], 1) * mean(v[0], -1); }},
      {"frobenius_norm", {{2, 3, 5}}, [](auto& v) { return frobenius_norm(v[0]); }},
      {"reshape", {{3, 4}}, [](auto& v) { return reshape(tanh(v[0]), {2, 6}); }},
      {"transpose", {{2, 3, 5}}, [](auto& v) { return transpose(v[0]); }},
      {"slices that overlap", {{2, 5, 3}}, [](auto& v) { return slice(v[0], 1, 1, 2) * slice(v[0], 1, 2, 2); }},
      {"concatenate", {{2, 1, 3}, {2, 4, 3}}, [](auto& v) { return concatenate(v[0], v[1], -2); }},
      {"matmul", {{2, 3, 5}, {2, 5, 7}}, [](auto& v) { return matmul(v[0], v[1]); }},
      {"matmul by one matrix", {{2, 3, 5}, {5, 1}}, [](auto& v) { return matmul(v[0], v[1]); }},
      {"matmul by itself", {{5, 5}}, [](auto& v) { return matmul(v[0], v[0]); }},
      {"rope", {{2, 3, 12}}, [](auto& v) { return rope(v[0], rope_table(5, 6)); }},
      {"dropout", {{5, 7}}, [](auto& v) { return dropout(v[0], 0.3F, Random(1), 11); }},
      {"newton_schulz, wide", {{2, 3, 5}}, [](auto& v) { return newton_schulz(v[0], quintics()); }},
      {"newton_schulz, tall", {{5, 3}}, [](auto& v) { return newton_schulz(v[0], quintics()); }},
  };
}

std::vector<Case> fused_cases() {
  const Tensor weights = Tensor::of({2, 3}, {1, 0, 5, 2, 1, 1});
  return {
      {"linear",
       {{2, 3, 5}, {7, 5}, {7}, {2, 3, 7}},
       [](auto& v) { return linear(v[0], {v[1], v[2]}, {.residual = tanh(v[3])}); },
       [](auto& v) { return plain_linear(v[0], {v[1], v[2]}) + tanh(v[3]); }},
      {"linear, with its input as the residual",
       {{3, 5}, {5, 5}},
       [](auto& v) { return linear(v[0], {v[1]}, {.residual = v[0]}); },
       [](auto& v) { return matmul(v[0], transpose(v[1])) + v[0]; }},
      {"gelu_mlp",
       {{2, 3, 5}, {19, 5}, {19}, {5, 19}, {5}},
       [](auto& v) { return gelu_mlp(v[0], {v[1], v[2]}, {v[3], v[4]}, {.residual = v[0]}); },
       [](auto& v) { return plain_linear(gelu(plain_linear(v[0], {v[1], v[2]})), {v[3], v[4]}) + v[0]; }},
      {"gelu_mlp, in the tanh form",
       {{3, 5}, {19, 5}, {19}, {5, 19}, {5}},
       [](auto& v) { return gelu_mlp(v[0], {v[1], v[2]}, {v[3], v[4]}, {}, GeluForm::tanh); },
       [](auto& v) { return plain_linear(plain_tanh_gelu(plain_linear(v[0], {v[1], v[2]})), {v[3], v[4]}); }},
      {"gelu_mlp, with one layer twice",
       {{3, 5}, {5, 5}, {5}},
       [](auto& v) { return gelu_mlp(v[0], {v[1], v[2]}, {v[1], v[2]}); },
       [](auto& v) { return plain_linear(gelu(plain_linear(v[0], {v[1], v[2]})), {v[1], v[2]}); }},
      {"layer_norm, beside a residual",
       {{2, 3, 9}, {9}, {9}},
       [](auto& v) { return layer_norm(v[0], {v[1], v[2], 0.1F}) + v[0]; },
       [](auto& v) { return plain_layer_norm(v[0], {v[1], v[2], 0.1F}) + v[0]; }},
      {"layer_norm of a constant",
       {{3}, {3}},
       [](auto& v) { return layer_norm(constant({3}, {1, 2, 4}), {v[0], v[1]}); },
       [](auto& v) { return plain_layer_norm(constant({3}, {1, 2, 4}), {v[0], v[1]}); }},
      {"embedding, tied to a head",
       {{5, 7}},
       [](auto& v) { return linear(embedding(v[0], six_ids()), {v[0]}); },
       [](auto& v) { return matmul(matmul(one_hot(six_ids(), 5), v[0]), transpose(v[0])); }},
      {"attention",
       {{2, 5, 27}},
       [](auto& v) { return causal_attention(v[0], {.heads = 3}); },
       [](auto& v) { return plain_attention(v[0], 3, {}); }},
      {"attention with RoPE",
       {{2, 7, 36}},
       [](auto& v) { return causal_attention(v[0], {.heads = 2, .rope_table = rope_table(9, 6)}); },
       [](auto& v) { return plain_attention(v[0], 2, rope_table(9, 6)); }},
      {"cross_entropy",
       {{2, 3, 5}},
       [](auto& v) { return cross_entropy(v[0], six_ids()); },
       [](auto& v) { return -5 * mean(log(softmax(v[0])) * one_hot(six_ids(), 5)); }},
      {"linear_cross_entropy",
       {{2, 3, 4}, {5, 4}, {5}},
       [=](auto& v) { return linear_cross_entropy(v[0], {v[1], v[2]}, six_ids(), {weights, 10}); },
       [=](auto& v) { return cross_entropy(plain_linear(v[0], {v[1], v[2]}), six_ids(), {weights, 10}); }},
      {"cross_entropy, weighted",
       {{2, 3, 5}},
       [=](auto& v) { return cross_entropy(v[0], six_ids(), {weights, 10}); },
       [=](auto& v) {
         return -0.1F * sum(log(softmax(v[0])) * one_hot(six_ids(), 5) * Var(weights.reshape({2, 3, 1})));
       }},
  };
}

std::vector<Case> all_cases() {
  std::vector<Case> cases = simple_cases();
  std::ranges::copy(fused_cases(), std::back_inserter(cases));
  return cases;
}

TEST(Ops, GradientsMatchFiniteDifferences) {
  for (const Case& test : all_cases()) {
    const Vars leaves = random_leaves(test.shapes);
    const GradientMismatch worst = check_gradients(leaves, [&] { return probe(test.function(leaves)); });
    EXPECT_LT(worst.error, 1e-3) << test.name << ": leaf " << worst.leaf << ", element " << worst.element;
  }
}

TEST(Ops, FusedFormsMatchTheirDefinitions) {
  for (const Case& test : fused_cases()) {
    const Vars leaves = random_leaves(test.shapes);
    EXPECT_LT(relative_error(outcome(test.function, leaves), outcome(test.plain, leaves)), 2e-5) << test.name;
  }
}

TEST(Ops, Bf16StaysNearF32) {
  for (const Case& test : all_cases()) {
    const Vars leaves = random_leaves(test.shapes);
    if (std::string_view(test.name).starts_with("embedding") || leaves[0].shape().rank() < 2) continue;
    const Function in_bf16 = [&](Vars v) {
      v[0] = cast(v[0], DType::bf16);
      return test.function(v);
    };
    const double error = relative_error(outcome(in_bf16, leaves), outcome(test.function, leaves));
    EXPECT_GT(error, 0) << test.name;
    EXPECT_LT(error, 0.04) << test.name;
  }
}

TEST(Ops, PackedWeightsGiveTheSameBits) {
  const Vars leaves = random_leaves({{21, 19}, {37, 19}, {37}, {19, 37}, {19}});
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Function mlp = [&](auto& v) { return gelu_mlp(cast(v[0], precision), {v[1], v[2]}, {v[3], v[4]}); };
    const Tensors unpacked = outcome(mlp, leaves);
    for (const DType packed_as : {DType::f32, DType::bf16}) {
      for (const Passes passes : {Passes::forward, Passes::forward_and_backward}) {
        const PackedWeights packed({leaves[1], leaves[3]}, packed_as, passes);
        EXPECT_TRUE(same_bits(outcome(mlp, leaves), unpacked));
      }
    }
  }
  EXPECT_FALSE(leaves[1].node().packed_forward);
}

TEST(Ops, ALargeHeadTakenInRunsOfRowsGivesTheSameBits) {
  constexpr Index rows = 259, classes = 16385;
  ASSERT_LT(logit_rows_at_once(Device::cpu, rows, classes), rows);
  const Vars v = random_leaves({{rows, 2}, {classes, 2}});
  const Tensor targets = Tensor::empty({rows}, DType::i32), weights = Random(1).normal({rows});
  for (Index i = 0; i < rows; ++i) targets.span<std::int32_t>()[i] = Random().below(classes, i);
  const auto x = [&] { return cast(v[0], DType::bf16); };
  const double fused = differentiate(v, [&] { return linear_cross_entropy(x(), {v[1]}, targets, {weights}); });
  const Tensors gradients = copy_gradients(v);
  EXPECT_EQ(fused, differentiate(v, [&] {
              return cross_entropy(linear(x(), {v[1]}, {.dtype = DType::f32}), targets, {weights});
            }));
  EXPECT_TRUE(same_bits(gradients, copy_gradients(v)));
}

TEST(Ops, PackedWeightsReachTheProductsOfBothPasses) {
  static int packed_products;
  packed_products = 0;
  kernels::Backend spy = kernels::reference_backend();
  spy.gemm = [](const kernels::Gemm& product) {
    packed_products += product.packed_b != nullptr;
    kernels::reference_backend().gemm(product);
  };
  const kernels::UseBackend use(spy);
  const Vars v = random_leaves({{3, 5}, {7, 5}, {5, 7}});
  const PackedWeights packed({v[1], v[2]}, DType::f32, Passes::forward_and_backward);
  differentiate(v, [&] { return sum(gelu_mlp(v[0], {v[1]}, {v[2]})); });
  EXPECT_EQ(packed_products, 4);
}

TEST(Ops, SimpleOpsGiveKnownValues) {
  const Var x = constant({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto values = [](const Var& y) { return y.value().values(); };
  EXPECT_THAT(values(x - constant({2, 1}, {1, 4})), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(values(x / constant({3}, {1, 2, 3})), ElementsAre(1, 1, 1, 4, 2.5, 2));
  EXPECT_THAT(values(sum(x, 0)), ElementsAre(5, 7, 9));
  EXPECT_THAT(values(mean(x, -1)), Pointwise(FloatNear(1e-6F), {2, 5}));
  EXPECT_THAT(values(transpose(x)), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(values(concatenate(slice(x, 1, 2, 1), x, 1)), ElementsAre(3, 1, 2, 3, 6, 4, 5, 6));
  EXPECT_THAT(values(matmul(x, transpose(x))), ElementsAre(14, 32, 32, 77));
  EXPECT_THAT(values(relu(x - scalar(4))), ElementsAre(0, 0, 0, 0, 1, 2));
  EXPECT_THAT(values(tanh(scalar(1))), ElementsAre(FloatNear(0.7615942F, 1e-6F)));
  EXPECT_THAT(values(gelu(scalar(1))), ElementsAre(FloatNear(0.8413447F, 1e-6F)));
  // At position 1, the two pairs of a head of size 4 turn by 1 and 0.01 radians.
  EXPECT_THAT(values(rope(constant({1, 2, 4}, {1, 2, 3, 4, 1, 0, 0, 1}), rope_table(2, 4))),
              Pointwise(FloatNear(1e-6F), std::vector<float>{1, 2, 3, 4, std::cos(1.F), std::sin(1.F),
                                                             -std::sin(0.01F), std::cos(0.01F)}));
}

TEST(Ops, BroadcastsPastThreeAlternations) {
  const Vars v = random_leaves({{2, 1, 3, 1, 2}, {3, 1, 2, 1}});
  const Var product = v[0] * v[1];
  ASSERT_EQ(product.shape(), Shape({2, 3, 3, 2, 2}));
  for (Index i = 0; i < product.value().size(); ++i) {
    const float a = v[0].value()[i / 36][0][i / 4 % 3][0][i % 2].item();
    const float b = v[1].value()[i / 12 % 3][0][i / 2 % 2].item();
    EXPECT_EQ(product.value().span()[i], a * b) << i;
  }
}

TEST(Ops, NoRowsGiveZeroGradients) {
  const Vars v = random_leaves({{0, 3, 4}, {12, 4}, {12}, {4}, {4}});
  for (const Var& leaf : v) leaf.gradient().copy_from(Tensor::full(leaf.shape(), 1));
  const auto loss = [&] {
    return sum(causal_attention(linear(layer_norm(v[0], {v[3], v[4]}), {v[1], v[2]}), {}));
  };
  EXPECT_EQ(differentiate(v, loss), 0);
  for (const Var& leaf : v) EXPECT_THAT(leaf.gradient().values(), testing::Each(0));
}

TEST(Ops, TheNormOfAZeroMatrixHasAZeroGradient) {
  const Vars leaves{constant({2, 1, 2}, {0, 0, 3, 4})};
  differentiate(leaves, [&] { return sum(frobenius_norm(leaves[0])); });
  EXPECT_THAT(leaves[0].gradient().values(), Pointwise(FloatNear(1e-6F), {0.F, 0.F, 0.6F, 0.8F}));
}

TEST(Arithmetic, RefusesShapesThatDoNotBroadcast) {
  const Tensor wide = Tensor::zeros({2, 3}), tall = Tensor::zeros({3, 2});
  EXPECT_THAT([&] { compute_into(wide, {kernels::MapOp::combine, wide, tall}); },
              fails_with("[3, 2] does not broadcast to [2, 3]"));
  EXPECT_THAT([&] { sum_to({2}, wide); }, fails_with("[2] does not broadcast to [2, 3]"));
}

TEST(Attention, ReportsEachQuerysPeakAndEntropy) {
  const Var qkv = random_leaves({{2, 5, 12}})[0];
  AttentionStatistics statistics;
  causal_attention(qkv, {.statistics = &statistics});
  const Var logits = masked_logits(slice(qkv, 2, 0, 4), slice(qkv, 2, 4, 4));
  const Var entropy = -1 * sum(softmax(logits) * log(softmax(logits)), -1);
  EXPECT_LT(relative_error(statistics.entropy, entropy.value().reshape({2, 1, 5})), 1e-5);
  for (Index query = 0; query < 10; ++query) {
    EXPECT_NEAR(statistics.peak.span()[query], std::ranges::max(logits.value().reshape({10, 5})[query].span()),
                1e-5);
  }
}

TEST(Dropout, DropsItsShareAndKeepsTheMean) {
  const std::vector<float> kept = dropout(Var(Tensor::full({4000}, 3)), 0.25F, Random(1)).value().values();
  EXPECT_NEAR(std::ranges::count(kept, 0), 1000, 110);
  EXPECT_THAT(kept, testing::Each(testing::AnyOf(0, testing::FloatEq(4))));
}

TEST(NewtonSchulz, MatchesTheFusedKernelAtAnyScale) {
  const std::vector<kernels::Quintic> steps = quintics();
  for (const Shape& shape : {Shape{3, 5, 9}, Shape{9, 5}}) {
    for (const float scale : {1.F, 1e-30F, 1e30F, 0.F}) {
      const Tensor x = Random(1).normal(shape, scale), fused = x.empty_like();
      kernels::on(x).newton_schulz({kernels::as_matrices(fused), kernels::as_matrices(x), steps});
      EXPECT_LT(relative_error(newton_schulz(Var(x), steps).value(), fused), 1e-5) << scale;
    }
  }
}

TEST(Ops, RefuseIdsBeyondTheVocabulary) {
  for (const std::int32_t id : {65, -1}) {
    const Tensor ids = Tensor::of_ids({2}, {64, id});
    const std::string words = fmt::format("{} is outside [0, 65)", id);
    EXPECT_THAT([&] { embedding(zeros({65, 4}), ids); }, fails_with(words.c_str()));
    EXPECT_THAT([&] { cross_entropy(zeros({2, 65}), ids); }, fails_with(words.c_str()));
  }
}

TEST(Ops, RefuseOperandsThatDoNotFit) {
  const Var x = zeros({8, 64}), qkv = zeros({1, 4, 12});
  KeyValueCache short_cache{Tensor::zeros({1, 3, 8})}, narrow_cache{Tensor::zeros({1, 4, 4})};
  const std::vector<std::pair<const char*, std::function<void()>>> refusals = {
      {"matmul: inner sizes differ, [8, 64] x [32, 16]", [&] { matmul(x, zeros({32, 16})); }},
      {"matmul: leading sizes differ", [&] { matmul(qkv, zeros({2, 12, 4})); }},
      {"matmul: expected rank 2", [&] { matmul(x, zeros({64})); }},
      {"add: shapes [8, 64] and [8] do not broadcast", [&] { x + zeros({8}); }},
      {"exp: expected f32 or bf16", [] { exp(Var(six_ids())); }},
      {"multiply: an operand is absent", [&] { x* Var(); }},
      {"cast: the result must be", [&] { cast(x, DType::i32); }},
      {"has no axis 2", [&] { sum(x, 2); }},
      {"nothing to average", [] { mean(zeros({0})); }},
      {"slice: 5 entries from 60", [&] { slice(x, 1, 60, 5); }},
      {"differ outside axis 0", [&] { concatenate(x, zeros({8, 63}), 0); }},
      {"linear: input [8, 64] needs a weight of [out, 64]", [&] { linear(x, {zeros({64, 8})}); }},
      {"bias must be f32 [8]", [&] { linear(x, {x, zeros({64})}); }},
      {"the residual must be f32 [8, 8]", [&] { linear(x, {x}, {.residual = x}); }},
      {"gelu_mlp: input [8, 8] needs", [&] { gelu_mlp(x, {x}, {x}); }},
      {"the shift must be f32 [64], got none", [&] { layer_norm(x, {zeros({64})}); }},
      {"ids must be i32", [&] { embedding(x, Tensor::zeros({2})); }},
      {"positive and even, got 3", [] { rope_table(4, 3); }},
      {"whole heads of size 8", [&] { rope(qkv, rope_table(4, 8)); }},
      {"qkv must be", [&] { causal_attention(x, {}); }},
      {"width 4 does not split into 3 heads", [&] { causal_attention(qkv, {.heads = 3}); }},
      {"table must be f32 [4 or more, 4]", [&] { causal_attention(qkv, {.rope_table = rope_table(3, 4)}); }},
      {"no room for 4 more", [&] { causal_attention(qkv, {.cache = &short_cache}); }},
      {"cache must be f32 [1, capacity, 8]", [&] { causal_attention(qkv, {.cache = &narrow_cache}); }},
      {"for inference only",
       [&] { differentiate({&qkv, 1}, [&] { return sum(causal_attention(qkv, {.cache = &short_cache})); }); }},
      {"rate must be in [0, 1)", [&] { dropout(x, 1, Random()); }},
      {"targets [2, 3] do not fit logits [8, 64]", [&] { cross_entropy(x, six_ids()); }},
      {"must count for more than 0", [] { cross_entropy(zeros({2, 3, 5}), six_ids(), {.divisor = 0}); }},
  };
  for (const auto& [words, attempt] : refusals) EXPECT_THAT(attempt, fails_with(words));
}

}  // namespace
}  // namespace gyre::test
