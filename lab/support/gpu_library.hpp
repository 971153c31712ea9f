#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "core/error.hpp"

// NVIDIA's libraries are loaded when they are needed, so that the program starts without them.

/// A function of a loaded library, with the type that its header gives it.
#define GYRE_LOADED(name) reinterpret_cast<decltype(&(name))>(::gyre::lab::loaded_function(#name))

namespace gyre::lab {

/// Whether the function is there, in the program already or after loading one of the files.
inline bool load_gpu_library(const char* function, std::initializer_list<const char*> files) {
  if (dlsym(RTLD_DEFAULT, function) != nullptr) return true;
  for (const std::string folder : {"", "/usr/local/cuda/lib64/"}) {
    for (const char* file : files) {
      if (dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return true;
    }
  }
  return false;
}

inline void* loaded_function(const char* name) {
  void* const address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) throw Error(fmt::format("NVIDIA's library lacks {}", name));
  return address;
}

}  // namespace gyre::lab
