// The layer kernels on one shard of the reference model, on one thread, for each instruction set. Products and
// whole steps are timed by `gyre bench`.

#include <benchmark/benchmark.h>

#include "autograd/ops.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/backend.hpp"

namespace gyre::kernels {
namespace {

constexpr Index sequences = 2, positions = 128, tokens = sequences * positions, width = 128, heads = 4;

/// Repeats a kernel, and reports its bytes or FLOPs in each second.
template <class Op>
void measure(benchmark::State& state, void (*kernel)(const Op&), const Op& op, const char* unit, double work) {
  while (state.KeepRunning()) kernel(op);
  state.counters[unit] = {work, benchmark::Counter::kIsIterationInvariantRate};
}

template <bool backward>
void layer_norm(benchmark::State& state, const Backend* backend, DType dtype) {
  const Tensor x = Random().normal({tokens, width}), y = x.empty_like(x.shape(), dtype), dx = x.clone();
  const Tensor gain = Tensor::full({width}, 1), moments = Tensor::empty({tokens, 2});
  const Tensor affine_gradients = Tensor::empty({2, width});
  const LayerNorm forward{as_rows(y), as_rows(x), gain.span().data(), gain.span().data(), moments.span().data(),
                          1e-5F};
  const double bytes = x.bytes().size() + y.bytes().size();
  if (!backward) return measure(state, backend->layer_norm, forward, "bytes", bytes);
  backend->layer_norm(forward);
  measure(state, backend->layer_norm_backward,
          {as_rows(dx), affine_gradients.span().data(), forward.y, forward.x, forward.gain, forward.moments},
          "bytes", bytes + dx.bytes().size());
}

template <bool backward>
void attention(benchmark::State& state, const Backend* backend, DType dtype) {
  const Tensor qkv = Random().normal({sequences, positions, 3 * width}, 1, dtype), dqkv = qkv.empty_like();
  const Tensor out = qkv.empty_like({sequences, positions, width}, dtype);
  const Tensor table = rope_table(positions, width / heads), sums = Tensor::empty({tokens, heads});
  const auto third = [](const Tensor& all, Index i) { return as_matrices(all).col_range(i * width, width); };
  const Attention forward{as_matrices(out),
                          {third(qkv, 0), third(qkv, 1), third(qkv, 2), heads, as_rows(table)},
                          sums.span().data()};
  constexpr double causal_product = tokens * positions * width;
  if (!backward) return measure(state, backend->attention, forward, "flops", 2 * causal_product);
  backend->attention(forward);
  measure(state, backend->attention_backward,
          {third(dqkv, 0), third(dqkv, 1), third(dqkv, 2), forward.out, forward.out, forward.in,
           forward.log_sum_exp},
          "flops", 5 * causal_product);
}

void cross_entropy(benchmark::State& state, const Backend* backend, DType dtype) {
  const Tensor logits = Random().normal({tokens, 4096}, 1, dtype), dlogits = logits.empty_like();
  const Tensor losses = Tensor::empty({tokens}), targets = Tensor::zeros({tokens}, DType::i32);
  measure(state, backend->cross_entropy,
          {losses.span().data(), as_rows(dlogits), as_rows(logits), targets.span<std::int32_t>().data()},
          "bytes", 2 * logits.bytes().size());
}

void column_sums(benchmark::State& state, const Backend* backend, DType dtype) {
  const Tensor rows = Random().normal({tokens, 4 * width}, 1, dtype), sums = Tensor::empty({4 * width});
  measure(state, backend->reduce, {ReduceOp::sum, as_rows(sums), as_rows(rows)}, "bytes", rows.bytes().size());
}

void register_all() {
  const auto kernels = {std::pair("layer_norm", &layer_norm<false>),
                        {"layer_norm_backward", &layer_norm<true>},
                        {"attention", &attention<false>},
                        {"attention_backward", &attention<true>},
                        {"cross_entropy", &cross_entropy},
                        {"column_sums", &column_sums}};
  for (const auto& [name, function] : kernels) {
    for (const Backend* backend : cpu_backends()) {
      for (const DType dtype : {DType::f32, DType::bf16}) {
        const std::string title = fmt::format("{}/{}/{}", name, backend->name, name_of(dtype));
        benchmark::RegisterBenchmark(title.c_str(), function, backend, dtype)->Unit(benchmark::kMicrosecond);
      }
    }
  }
}

}  // namespace
}  // namespace gyre::kernels

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 2;
  gyre::set_thread_count(1);
  gyre::kernels::register_all();
  benchmark::RunSpecifiedBenchmarks();
}
