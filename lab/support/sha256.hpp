#pragma once

#include <string>

namespace gyre::lab {

/// In hexadecimal.
std::string sha256(std::string_view bytes);

}  // namespace gyre::lab
