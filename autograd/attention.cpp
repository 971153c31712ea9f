#include "autograd/arithmetic.hpp"
#include "autograd/ops.hpp"
#include "autograd/tape.hpp"
#include "core/error.hpp"

namespace gyre {
namespace {

using kernels::as_matrices;
using kernels::AttentionInputs;
using kernels::View;

/// Part 0, 1 or 2 of the last axis: q, k or v, in place.
View third(const Tensor& qkv, Index part) {
  const Index width = qkv.size(-1) / 3;
  return as_matrices(qkv).col_range(part * width, width);
}

AttentionInputs inputs_of(const Tensor& qkv, Index heads, const Tensor& rope_table) {
  return {third(qkv, 0), third(qkv, 1), third(qkv, 2), heads, kernels::as_rows(rope_table)};
}

/// Appends the new keys and values to the cache, and points `in` at all that it holds. Keys are stored
/// unturned.
void extend_cache(KeyValueCache& cache, const Tensor& qkv, AttentionInputs& in) {
  const Tensor& store = cache.keys_and_values;
  const Index sequences = in.q.count, positions = in.q.rows, width = in.q.cols;
  require(store && store.dtype() == qkv.dtype() && store.shape().rank() == 3 && store.size(0) == sequences &&
              store.size(2) == 2 * width,
          "attention: the cache must be {} [{}, capacity, {}], got {} {}", name_of(qkv.dtype()), sequences,
          2 * width, name_of(store.dtype()), store.shape());
  require(cache.length >= 0 && positions <= store.size(1) - cache.length,
          "attention: a cache that holds {} of {} positions has no room for {} more", cache.length,
          store.size(1), positions);
  kernels::on(qkv).map({.op = kernels::MapOp::scale,
                        .out = as_matrices(store).row_range(cache.length, positions),
                        .a = as_matrices(qkv).col_range(width, 2 * width)});
  cache.length += positions;
  const View held = as_matrices(store).row_range(0, cache.length);
  in.k = held.col_range(0, width);
  in.v = held.col_range(width, width);
}

void check(const Var& qkv, const AttentionOptions& options) {
  require_real("attention", qkv);
  const Shape& shape = qkv.shape();
  require(shape.rank() == 3 && shape[2] > 0 && shape[2] % 3 == 0,
          "attention: qkv must be [sequences, positions, 3 x width], got {}", shape);
  const Index width = shape[2] / 3;
  require(options.heads >= 1 && width % options.heads == 0, "attention: width {} does not split into {} heads",
          width, options.heads);
  require(options.cache == nullptr || !qkv.tracked(), "attention: a key/value cache is for inference only");
  require_beside("attention", qkv.value(), options.rope_table);
  if (options.cache != nullptr) require_beside("attention", qkv.value(), options.cache->keys_and_values);
  if (options.rope_table) {
    const Index cached = options.cache != nullptr ? options.cache->length : 0;
    require_rope_table("attention", options.rope_table, cached + shape[1], width / options.heads);
  }
}

}  // namespace

Var causal_attention(const Var& qkv, const AttentionOptions& options) {
  check(qkv, options);
  const Tensor out = qkv.value().empty_like(qkv.shape().with(2, qkv.shape()[2] / 3), qkv.dtype());
  kernels::Attention call{as_matrices(out), inputs_of(qkv.value(), options.heads, options.rope_table)};
  if (options.cache != nullptr) extend_cache(*options.cache, qkv.value(), call.in);

  const auto per_query = [&](Tensor& figures) {
    figures = out.empty_like({out.size(0), options.heads, out.size(1)}, DType::f32);
    return figures.data();
  };
  Tensor log_sum_exp;
  if (qkv.tracked()) call.log_sum_exp = per_query(log_sum_exp);
  if (options.statistics != nullptr) {
    call.peak = per_query(options.statistics->peak);
    call.entropy = per_query(options.statistics->entropy);
  }
  kernels::on(out).attention(call);

  return record(out, {qkv},
                [qkv, out, log_sum_exp, heads = options.heads, table = options.rope_table](const Tensor& dout) {
                  Tensor dqkv = qkv.value().empty_like();
                  kernels::on(dout).attention_backward({.dq = third(dqkv, 0),
                                                        .dk = third(dqkv, 1),
                                                        .dv = third(dqkv, 2),
                                                        .dout = as_matrices(dout),
                                                        .out = as_matrices(out),
                                                        .in = inputs_of(qkv.value(), heads, table),
                                                        .log_sum_exp = log_sum_exp.data()});
                  add_gradient(qkv, std::move(dqkv));
                });
}

}  // namespace gyre
