// The FOOTHILL_* environment variables, which describe the machine to stand in for.
#pragma once

#include <cstdint>
#include <string>

#include "chips/chip.h"

namespace foothill::chips {

inline constexpr int kMaxDevices = 64;

struct Settings {
  Chip chip;
  int64_t memory;  // Bytes on each device.
  bool lenient;
  std::string isa;  // Empty for the best that the processor has.
};

// Throws std::invalid_argument, naming the setting and what it takes, if one is malformed.
Settings read_settings();

// As many as ASCEND_RT_VISIBLE_DEVICES names, up to FOOTHILL_DEVICES. It is no part of Settings
// because programs set the former after their imports.
int visible_devices();

}  // namespace foothill::chips
