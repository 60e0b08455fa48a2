#pragma once

#include <cstdlib>
#include <string_view>

namespace foothill::chips {

// An environment variable's value. One that is set and empty is empty, not `if_unset`.
inline std::string_view variable(const char* name, std::string_view if_unset = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : if_unset;
}

}  // namespace foothill::chips
