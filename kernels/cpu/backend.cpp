#include <algorithm>

#include "kernels/cap_plan.hpp"
#include "kernels/cpu/cpu.hpp"

namespace gyre::kernels::GYRE_ISA {

// Data only, so that reading it runs no instruction that the CPU may lack.
extern const Backend backend;
constinit const Backend backend{
    .name = GYRE_ISA_NAME,
    .device = Device::cpu,
#ifdef GYRE_NATIVE_BF16
    .native_bf16 = true,
#endif
    .gemm = gemm,
    .packed_bytes = packed_bytes,
    .pack_right = pack_right,
    .map = map,
    .reduce = reduce,
    .layer_norm = layer_norm,
    .layer_norm_backward = layer_norm_backward,
    .rope = rope,
    .attention = attention,
    .attention_backward = attention_backward,
    .embedding = embedding,
    .embedding_backward = embedding_backward,
    .cross_entropy = cross_entropy,
    .dropout = dropout,
    .uniform = uniform,
    .gram_schmidt = gram_schmidt,
    .top_choices = top_choices,
    .adam = adam,
    .newton_schulz = newton_schulz,
    .cap = [](std::span<const Cap> caps) { cap_on_host(caps, backend); },
    .spin_multipliers = spin_multipliers,
    // The other rules spend their time in products, beside which a few more passes over memory are free.
    .fuses = [](const FusedStep& step) { return step.rule == FusedStep::Rule::adam; },
    .fused_steps = [](std::span<const FusedStep> steps) { std::ranges::for_each(steps, adam_step); },
};

}  // namespace gyre::kernels::GYRE_ISA
