// In a dry run, device memory is address space. Every block can still be read and written, and only
// the pages that are written take any of the host's memory.
#pragma once

#include "chips/environment.h"

namespace foothill::runtime::memory {

inline bool is_dry() {
  static const bool dry = chips::variable("FOOTHILL_DRY") == "1";
  return dry;
}

}  // namespace foothill::runtime::memory
