#include "core/turnstile.hpp"

#include <thread>

namespace gyre {

bool Turnstile::enter(Index turn) const {
  constexpr Index spins_before_yielding = 2000;
  for (Index spins = 0; turn_.load(std::memory_order_acquire) < turn; ++spins) {
    if (spins >= spins_before_yielding) std::this_thread::yield();
  }
  return turn_.load(std::memory_order_relaxed) == turn;
}

void Turnstile::leave(Index turn) {
  if (enter(turn)) turn_.store(turn + 1, std::memory_order_release);
}

}  // namespace gyre
