#include "lab/tools/polar_file.hpp"

#include "core/error.hpp"
#include "core/safetensors.hpp"
#include "lab/support/finite.hpp"
#include "lab/support/machine.hpp"
#include "optim/svd.hpp"

namespace gyre::lab {
namespace {

Tensor orthogonalized(const safetensors::Reader& file, const safetensors::Entry& entry,
                      const PolarOptions& options) {
  // The stored bytes, and the matrices before and after in f32.
  require_memory(entry.bytes() + 2.0 * sizeof(float) * entry.shape.elements(), entry.name);
  const Tensor matrices = file.tensor(entry);
  require(is_finite(matrices), "{}: {} is not finite in f32", file.path().string(), entry.name);
  if (options.steps.empty()) return optim::exact_polar(matrices, optim::NullSpace::keep);
  return optim::newton_schulz(matrices.to(options.device), options.steps, options.precision).to(Device::cpu);
}

}  // namespace

PolarCounts polar_file(const Path& input, const Path& output, const PolarOptions& options) {
  const safetensors::Reader file(input);
  PolarCounts counts;
  std::vector<std::byte> bytes;
  safetensors::write(output, file.entries(), file.metadata(), [&](const safetensors::Entry& entry) {
    const Shape& shape = entry.shape;
    if (entry.is_float() && shape.rank() >= 2 && shape.elements() > 0) {
      bytes = safetensors::encode(orthogonalized(file, entry, options), entry.dtype);
      release_idle_memory();
      ++counts.tensors;
      counts.matrices += shape.product(0, shape.rank() - 2);
    } else {
      bytes = file.bytes(entry);
      ++counts.copied;
    }
    return std::span(bytes);
  });
  return counts;
}

}  // namespace gyre::lab
