#include <algorithm>

#include "core/error.hpp"
#include "lab/cli/command.hpp"
#include "lab/support/machine.hpp"
#include "lab/support/values.hpp"

namespace gyre::lab {

std::string Arguments::text(const std::string& name) const {
  if (!has(name)) {
    require(!option(name).fallback.empty(), "--{} is required", name);
    return option(name).fallback;
  }
  const std::vector<std::string>& values = given_.at(name);
  const bool is_two_words = option(name).form == Option::Form::pair && values.size() == 2;
  return is_two_words ? values[0] + "," + values[1] : values.back();
}

Index Arguments::integer(const std::string& name, Index least, Index most) const {
  return parse_integer(name, text(name), least, most);
}

double Arguments::number(const std::string& name) const { return parse_number(name, text(name)); }

int Arguments::choice(const std::string& name) const {
  return parse_choice(name, text(name), option(name).placeholder);
}

Device Arguments::device() const { return parse_device(text("device")); }

DType Arguments::precision() const {
  choice("precision");  // Only a command that trains has int8.
  return parse_precision(text("precision"), device());
}

const Option& Arguments::option(const std::string& name) const {
  const auto found = std::ranges::find(options_, name, &Option::name);
  if (found == options_.end()) throw Error(fmt::format("the command has no option {}", name));
  return *found;
}

}  // namespace gyre::lab
