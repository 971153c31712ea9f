#pragma once

#include <atomic>

#include "core/types.hpp"

namespace gyre {

/// Admits the tasks of a parallel_for to one sum in their own order, so that its bits do not depend on the
/// threads. A task waits only for earlier ones, and those have all started, so some task can always go on.
class alignas(64) Turnstile {
 public:
  /// Waits for every earlier turn to leave. False if this one has left already.
  bool enter(Index turn) const;
  void leave(Index turn);
  /// Whether `enter` would return at once.
  bool is_open(Index turn) const { return turn_.load(std::memory_order_relaxed) >= turn; }

 private:
  std::atomic<Index> turn_ = 0;
};

}  // namespace gyre
