#include <array>

#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::MapOp;
using kernels::View;

/// Heads [first, first + count) of the last axis, as a matrix each with a row per token.
View heads_of(const Tensor& x, Index head_size, Index first, Index count) {
  View heads = kernels::as_rows(x).col_range(first * head_size, head_size);
  heads.count = count;
  heads.matrix_stride = head_size;
  return heads;
}

View heads_of(const Tensor& x, Index head_size) { return heads_of(x, head_size, 0, x.size(-1) / head_size); }

/// Copies the last third of a qkv.
void copy_values(const Tensor& to, const Tensor& from) {
  const Index width = to.size(-1) / 3;
  kernels::on(to).map({MapOp::scale, heads_of(to, width, 2, 1), heads_of(from, width, 2, 1)});
}

/// Where a part of latent attention lies in a qkv: `size` columns from `first` on, in each head of a third.
struct Placement {
  Var part;
  Index third, first, size;
};

/// The qkv whose heads are [rotary, content]. The kernels give v the size of k, so zeros are its rotary part.
Var fused(const LatentHeads& parts, Index heads, Index rotary, Index content) {
  const std::array<Placement, 5> placements{{{parts.q_rotary, 0, 0, rotary},
                                             {parts.q_content, 0, rotary, content},
                                             {parts.k_rotary, 1, 0, rotary},
                                             {parts.k_content, 1, rotary, content},
                                             {parts.v, 2, rotary, content}}};
  const auto place_in = [=](const Tensor& qkv, const Placement& place) {
    return heads_of(qkv, rotary + content, place.third * heads, heads).col_range(place.first, place.size);
  };
  const Tensor& v = parts.v.value();
  const Tensor qkv = v.empty_like(v.shape().with(-1, 3 * heads * (rotary + content)), v.dtype());
  fill(qkv, 0);
  for (const Placement& place : placements) {
    kernels::on(qkv).map({MapOp::scale, place_in(qkv, place), heads_of(place.part.value(), place.size)});
  }
  const auto backward = [placements, place_in](const Tensor& dqkv) {
    for (const Placement& place : placements) {
      if (!place.part.tracked()) continue;
      const GradientSlot slot = gradient_slot(place.part);
      const View to = heads_of(slot.tensor, place.size), from = place_in(dqkv, place);
      if (to.count == from.count) {
        kernels::on(dqkv).map({.op = MapOp::scale, .out = to, .a = from, .accumulate = slot.accumulate});
      } else {
        kernels::on(dqkv).reduce(
            {.op = kernels::ReduceOp::sum, .out = to, .a = from, .accumulate = slot.accumulate});
      }
    }
  };
  return record(qkv, {parts.q_content, parts.q_rotary, parts.k_content, parts.k_rotary, parts.v}, backward);
}

}  // namespace

Var qk_norm(const Var& qkv, const Var& q_gain, const Var& k_gain) {
  require_real("qk_norm", qkv, 1);
  require_real("qk_norm", q_gain, 1);
  const Index size = q_gain.shape()[0];
  const std::array gains{q_gain, k_gain};
  for (const Var& gain : gains) {
    require_f32("qk_norm: a gain", gain ? gain.value() : Tensor(), {size});
    require_beside("qk_norm", qkv.value(), gain);
  }
  require(size > 0 && qkv.shape()[-1] > 0 && qkv.shape()[-1] % (3 * size) == 0,
          "qk_norm: {} does not hold q, k and v in heads of size {}", qkv.shape(), size);
  const Index heads = qkv.shape()[-1] / (3 * size);
  const auto third = [=](const Tensor& x, Index part) { return heads_of(x, size, part * heads, heads); };

  const Tensor y = qkv.value().empty_like();
  const Tensor moments = y.empty_like({2, y.size() / (3 * size), 2}, DType::f32);
  for (const Index part : {0, 1}) {
    kernels::on(y).layer_norm({.y = third(y, part),
                               .x = third(qkv.value(), part),
                               .gain = gains[part].value().data(),
                               .moments = moments[part].data(),
                               .epsilon = 1e-6F,
                               .centred = false});
  }
  copy_values(y, qkv.value());
  return record(y, {qkv, q_gain, k_gain}, [qkv, gains, moments, third, size](const Tensor& dy) {
    Tensor dqkv = dy.empty_like();
    const Tensor affine_gradients = dy.empty_like({2, 2, size}, DType::f32);
    for (const Index part : {0, 1}) {
      kernels::on(dy).layer_norm_backward({.dx = third(dqkv, part),
                                           .affine_gradients = affine_gradients[part].data(),
                                           .dy = third(dy, part),
                                           .x = third(qkv.value(), part),
                                           .gain = gains[part].value().data(),
                                           .moments = moments[part].data(),
                                           .centred = false});
    }
    copy_values(dqkv, dy);
    add_gradient(qkv, std::move(dqkv));
    for (const Index part : {0, 1}) add_gradient(gains[part], affine_gradients[part][0]);
  });
}

Tensor latent_rope_table(Index positions, Index rotary_size, Index content_size) {
  require(content_size > 0 && content_size % 2 == 0,
          "latent attention: the content's size must be positive and even, got {}", content_size);
  // Cosine 1 and sine 0, pair after pair.
  std::vector<float> no_turn(positions * content_size);
  for (std::size_t i = 0; i < no_turn.size(); i += 2) no_turn[i] = 1;
  return concatenate(Var(rope_table(positions, rotary_size)),
                     Var(Tensor::of({positions, content_size}, no_turn)), 1)
      .value();
}

Var latent_attention(const LatentHeads& parts, const AttentionOptions& options) {
  for (const Var* part : {&parts.v, &parts.q_content, &parts.q_rotary, &parts.k_content, &parts.k_rotary}) {
    require_real("latent attention", *part, 3);
    require_beside("latent attention", parts.v.value(), *part);
  }
  const Shape& shape = parts.v.shape();
  const Index heads = options.heads, rotary = parts.k_rotary.shape()[-1];
  require(heads >= 1 && shape[-1] > 0 && shape[-1] % heads == 0,
          "latent attention: v {} does not split into {} heads", shape, heads);
  require(parts.q_content.shape() == shape && parts.k_content.shape() == shape,
          "latent attention: the contents {} and {} must be shaped as v, {}", parts.q_content.shape(),
          parts.k_content.shape(), shape);
  require(rotary > 0 && parts.k_rotary.shape() == shape.with(-1, rotary) &&
              parts.q_rotary.shape() == shape.with(-1, heads * rotary),
          "latent attention: the rotary parts {} and {} do not fit {} heads and v {}", parts.q_rotary.shape(),
          parts.k_rotary.shape(), heads, shape);

  const Index content = shape[-1] / heads;
  const Var padded = causal_attention(fused(parts, heads, rotary, content), options);
  const Var by_head = reshape(padded, {shape.elements() / content, rotary + content});
  return reshape(slice(by_head, 1, rotary, content), shape);
}

}  // namespace gyre
