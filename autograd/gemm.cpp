#include "autograd/gemm.hpp"

#include <algorithm>
#include <numeric>

#include "autograd/arithmetic.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"
#include "kernels/flow.hpp"

namespace gyre {
namespace {

using kernels::as_rows;
using kernels::Gemm;
using kernels::View;
using ViewOf = View (*)(const Tensor&);

/// Adds a product to an input's gradient, if it is tracked, inside the product's own pass.
void add_product(const Var& input, Gemm product, ViewOf view_of = as_rows) {
  if (!input.tracked()) return;
  const GradientSlot slot = gradient_slot(input);
  product.c = view_of(slot.tensor);
  if (slot.accumulate) product.addend = product.c;
  kernels::on(slot.tensor).gemm(product);
}

/// Of a layer's products on inputs of this dtype.
DType precision_of(const Var& weight, DType inputs) {
  const Var::Node& node = weight.node();
  return node.packed_forward && stored_as(node.packed_precision) == inputs ? node.packed_precision : inputs;
}

const void* if_packed(const Var& weight, const Tensor& packed, DType precision) {
  return packed && weight.node().packed_precision == precision ? packed.address() : nullptr;
}

/// Room for the result of a layer on x, as the options ask.
Tensor new_result(std::string_view op, const Tensor& x, const Linear& layer, const LinearOptions& options) {
  const Shape shape = checked_shape(op, x, layer);
  const Var& residual = options.residual;
  require_beside(op, x, residual);
  const DType dtype = options.dtype.value_or(residual ? residual.dtype() : x.dtype());
  require(dtype != DType::i32, "{}: the result must be f32 or bf16, got i32", op);
  if (residual) {
    require(residual.shape() == shape && residual.dtype() == dtype, "{}: the residual must be {} {}, got {} {}",
            op, name_of(dtype), shape, name_of(residual.dtype()), residual.shape());
  }
  return x.empty_like(shape, dtype);
}

/// dx = dy·W, but for where it goes.
Gemm backward_product(const Tensor& dy, const Var& weight) {
  const DType precision = precision_of(weight, dy.dtype());
  return {.a = as_rows(dy),
          .b = as_rows(weight.value()),
          .precision = precision,
          .packed_b = if_packed(weight, weight.node().packed_backward, precision)};
}

/// dbias = the sum of dy's rows.
void add_bias_gradient(const Var& bias, const Tensor& dy) {
  if (!bias.tracked()) return;
  const GradientSlot dbias = gradient_slot(bias);
  kernels::on(dy).reduce({.op = kernels::ReduceOp::sum,
                          .out = as_rows(dbias.tensor),
                          .a = as_rows(dy),
                          .accumulate = dbias.accumulate});
}

/// Runs `to_input`, and adds dW = dyᵀ·x and dbias. The three write apart, unless x is the weight or the bias.
void layer_backward(const Linear& layer, const Tensor& x, const Tensor& dy, FunctionRef<void()> to_input) {
  const auto to_weight = [&] {
    add_product(
        layer.weight,
        {.a = as_rows(dy).transposed(), .b = as_rows(x), .precision = precision_of(layer.weight, x.dtype())});
  };
  const auto to_bias = [&] { add_bias_gradient(layer.bias, dy); };
  const auto is_x = [&](const Var& operand) { return operand && operand.value().address() == x.address(); };
  if (is_x(layer.weight) || is_x(layer.bias)) {
    to_input();
    to_weight();
    to_bias();
  } else if (dy.device() == Device::cpu && can_finish_gradient(layer.weight)) {
    // A shard that is level with this one does its dx meanwhile, so neither waits.
    to_weight();
    finish_gradient(layer.weight);
    to_input();
    to_bias();
  } else {
    kernels::in_any_order(dy.device(), {to_input, to_weight, to_bias});
  }
}

/// hidden = gelu(z), z being the layer's result on x. `slope`, if present, receives gelu′(z).
void gelu_forward(const Tensor& hidden, const Tensor& slope, const Tensor& x, const Linear& layer,
                  GeluForm form) {
  Gemm product = forward_product(hidden, x, layer);
  product.gelu = true;
  product.gelu_form = form;
  product.slope = as_rows(slope);
  kernels::on(x).gemm(product);
}

/// The backward of a layer that reads such a hidden: dz = slope ⊙ (dy·W).
void gated_backward(const Tensor& dz, const Tensor& hidden, const Tensor& slope, const Linear& layer,
                    const Tensor& dy) {
  const Tensor rounded = converted(dy, hidden.dtype());
  Gemm product = backward_product(rounded, layer.weight);
  product.c = as_rows(dz);
  product.gate = as_rows(slope);
  layer_backward(layer, hidden, rounded, [&] { kernels::on(dz).gemm(product); });
}

/// Calls visit(expert, rows) for each expert that has rows; rows(tensor) is its run of a tensor's.
template <class Visit>
void for_each_run(std::span<const Expert> experts, std::span<const Index> counts, const Visit& visit) {
  Index first = 0;
  for (std::size_t i = 0; i < experts.size(); first += counts[i++]) {
    if (counts[i] == 0) continue;
    visit(experts[i], [&](const Tensor& tensor) { return tensor ? tensor.slice(first, counts[i]) : tensor; });
  }
}

}  // namespace

Shape checked_shape(std::string_view op, const Tensor& x, const Linear& layer) {
  require_real(op, layer.weight);
  const Shape& weight = layer.weight.shape();
  require(weight.rank() == 2 && weight[1] == x.size(-1), "{}: input {} needs a weight of [out, {}], got {}", op,
          x.shape(), x.size(-1), weight);
  if (layer.bias) require_f32("a linear layer's bias", layer.bias.value(), {weight[0]});
  for (const Var* operand : {&layer.weight, &layer.bias}) require_beside(op, x, *operand);
  return x.shape().with(-1, weight[0]);
}

Gemm forward_product(const Tensor& y, const Tensor& x, const Linear& layer, const Var& residual) {
  const DType precision = precision_of(layer.weight, x.dtype());
  return {.c = as_rows(y),
          .a = as_rows(x),
          .b = as_rows(layer.weight.value()).transposed(),
          .precision = precision,
          .addend = residual ? as_rows(residual.value()) : View(),
          .bias = layer.bias ? as_rows(layer.bias.value()) : View(),
          .packed_b = if_packed(layer.weight, layer.weight.node().packed_forward, precision)};
}

// Two products read dy, so it is rounded to their precision once.
void linear_backward(const Var& x, const Linear& layer, const Tensor& dy) {
  const Tensor rounded = converted(dy, x.dtype());
  layer_backward(layer, x.value(), rounded, [&] { add_product(x, backward_product(rounded, layer.weight)); });
}

Var matmul(const Var& a, const Var& b) {
  require_real("matmul", a, 2);
  require_real("matmul", b, 2);
  require_beside("matmul", a.value(), b);
  require(a.shape()[-1] == b.shape()[-2], "matmul: inner sizes differ, {} x {}", a.shape(), b.shape());
  const bool shares_b = b.shape().rank() == 2;
  require(shares_b || a.shape().with(-2, 1).with(-1, 1) == b.shape().with(-2, 1).with(-1, 1),
          "matmul: leading sizes differ, {} x {}", a.shape(), b.shape());

  // Matrices that share b are one tall matrix.
  const ViewOf view_of = shares_b ? as_rows : kernels::as_matrices;
  const Tensor y = a.value().empty_like(a.shape().with(-1, b.shape()[-1]), a.dtype());
  kernels::on(y).gemm({view_of(y), view_of(a.value()), view_of(b.value()), a.dtype()});
  return record(y, {a, b}, [a, b, view_of](const Tensor& dy) {
    add_product(a, {.a = view_of(dy), .b = view_of(b.value()).transposed(), .precision = a.dtype()}, view_of);
    add_product(b, {.a = view_of(a.value()).transposed(), .b = view_of(dy), .precision = a.dtype()}, view_of);
  });
}

Var linear(const Var& x, const Linear& layer, const LinearOptions& options) {
  require_real("linear", x, 1);
  const Var& residual = options.residual;
  const Tensor y = new_result("linear", x.value(), layer, options);
  kernels::on(y).gemm(forward_product(y, x.value(), layer, residual));
  return record(y, {x, layer.weight, layer.bias, residual}, [x, layer, residual](Tensor dy) {
    linear_backward(x, layer, dy);
    add_gradient(residual, std::move(dy));
  });
}

Var gelu_mlp(const Var& x, const Linear& up, const Linear& down, const LinearOptions& options, GeluForm form) {
  require_real("gelu_mlp", x, 1);
  const Var& residual = options.residual;
  const std::initializer_list<Var> inputs = {x, up.weight, up.bias, down.weight, down.bias, residual};
  Tensor hidden = new_result("gelu_mlp", x.value(), up, {});
  Tensor slope = any_tracked(inputs) ? hidden.empty_like() : Tensor();
  const Tensor y = new_result("gelu_mlp", hidden, down, options);

  gelu_forward(hidden, slope, x.value(), up, form);
  kernels::on(y).gemm(forward_product(y, hidden, down, residual));
  return record(y, inputs, [x, up, down, residual, hidden, slope](Tensor dy) mutable {
    const Tensor dz = hidden.empty_like();
    gated_backward(dz, hidden, slope, down, dy);
    hidden = slope = {};
    linear_backward(x, up, dz);
    add_gradient(residual, std::move(dy));
  });
}

Var expert_mlp(const Var& x, std::span<const Expert> experts, std::span<const Index> counts) {
  require_real("expert_mlp", x, 2);
  require(!experts.empty() && counts.size() == experts.size(), "expert_mlp: {} counts do not fit {} experts",
          counts.size(), experts.size());
  require(x.shape().rank() == 2 && std::ranges::min(counts) >= 0 &&
              std::reduce(counts.begin(), counts.end()) == x.shape()[0],
          "expert_mlp: the counts do not divide the rows of {}", x.shape());
  // Every block has room for all the rows, so that its size does not follow the routing.
  const Tensor hidden = new_result("expert_mlp", x.value(), experts[0].up, {});
  const Tensor y = new_result("expert_mlp", hidden, experts[0].down, {});
  std::vector<Var> inputs{x};
  for (const Expert& expert : experts) {
    require(checked_shape("expert_mlp", x.value(), expert.up) == hidden.shape() &&
                checked_shape("expert_mlp", hidden, expert.down) == y.shape(),
            "expert_mlp: the experts differ in size");
    inputs.insert(inputs.end(), {expert.up.weight, expert.up.bias, expert.down.weight, expert.down.bias});
  }
  const Tensor slope = std::ranges::any_of(inputs, &Var::tracked) ? hidden.empty_like() : Tensor();

  for_each_run(experts, counts, [&](const Expert& expert, const auto& rows) {
    gelu_forward(rows(hidden), rows(slope), rows(x.value()), expert.up, expert.form);
    kernels::on(y).gemm(forward_product(rows(y), rows(hidden), expert.down));
  });
  const std::vector bank(experts.begin(), experts.end());
  const std::vector runs(counts.begin(), counts.end());
  return record(y, inputs, [x, hidden, slope, bank, runs](const Tensor& dy) {
    const Tensor dz = hidden.empty_like();
    Tensor dx = x.value().empty_like();
    for_each_run(bank, runs, [&](const Expert& expert, const auto& rows) {
      gated_backward(rows(dz), rows(hidden), rows(slope), expert.down, rows(dy));
      Gemm product = backward_product(rows(dz), expert.up.weight);
      product.c = as_rows(rows(dx));
      layer_backward(expert.up, rows(x.value()), rows(dz), [&] { kernels::on(dx).gemm(product); });
    });
    add_gradient(x, std::move(dx));
  });
}

}  // namespace gyre
