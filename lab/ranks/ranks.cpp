#include "lab/ranks/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/error.hpp"

namespace gyre::lab {
namespace {

template <class Kind>
struct Common : Kind, CommonFailure {
  using Kind::Kind;
};

// A failure travels as one of these letters, and then its message.
constexpr char bad_input = 'I', diverged = 'D', other_error = 'E';

/// Empty if there is none.
std::string failure_of(FunctionRef<void()> work) try {
  work();
  return {};
} catch (const InputError& fault) {
  return bad_input + std::string(fault.what());
} catch (const Diverged& fault) {
  return diverged + std::string(fault.what());
} catch (const std::bad_alloc&) {
  return other_error + std::string("out of memory");
} catch (const std::exception& fault) {
  return other_error + std::string(fault.what());
}

}  // namespace

const Ranks& Ranks::alone() {
  static const Ranks only;
  return only;
}

std::string Ranks::name() const {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("rank {} on {}", rank(), host.data());
}

std::vector<double> Ranks::gather_numbers(double own) const {
  std::vector<double> numbers;
  for (const std::string& bytes : gather({reinterpret_cast<const char*>(&own), sizeof own}))
    std::memcpy(&numbers.emplace_back(), bytes.data(), sizeof own);
  return numbers;
}

double Ranks::sum(double own) const {
  const std::vector<double> numbers = gather_numbers(own);
  return std::accumulate(numbers.begin(), numbers.end(), 0.0);
}

double Ranks::largest(double own) const { return std::ranges::max(gather_numbers(own)); }

void Ranks::agree(FunctionRef<void()> work) const {
  if (count() == 1) return work();
  std::string own = failure_of(work);
  if (!own.empty() && rank() > 0) own.insert(1, name() + ": ");
  for (const std::string& failure : gather(own)) {
    if (failure.empty()) continue;
    const std::string message = failure.substr(1);
    if (failure[0] == bad_input) throw Common<InputError>(message);
    if (failure[0] == diverged) throw Common<Diverged>(message);
    throw Common<Error>(message);
  }
}

void Ranks::on_first(FunctionRef<void()> work) const {
  agree([&] {
    if (rank() == 0) work();
  });
}

}  // namespace gyre::lab
