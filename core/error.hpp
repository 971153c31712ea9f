#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace gyre {

/// A valid request that could not be carried out: a full disk, no memory left.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A request that is wrong in itself: a bad shape, setting or file.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A loss, gradient or weight that is no longer finite.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// Throws InputError. A message names the operation, what it expects and what it got.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) refuse(message, std::forward<Args>(args)...);
}

}  // namespace gyre
