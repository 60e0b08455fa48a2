// The Ascend chips that Foothill can stand in for.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace foothill::chips {

// One bit each, so that `kA2 | kA3` is a set of families.
enum Family : unsigned { k910A = 1, k310P = 2, kA2 = 4, k310B = 8, kA3 = 16, k950 = 32 };
using Families = unsigned;
inline constexpr Families kEveryFamily = 63;

struct Chip {
  std::string name;  // The SoC string that torch.npu.get_device_name() gives.
  int soc_version;
  Family family;
  int64_t memory;  // Nominal bytes.
};

std::span<const Chip> known_chips();

// Takes the name of a SoC or a family, whatever its letter case, spaces and dashes, with or without
// "Ascend". Throws std::invalid_argument, listing the choices, for anything else.
Chip find_chip(std::string_view name);

bool names_a_family(std::string_view name);

// Such as "A2" or "A2, A3 and 950".
std::string family_names(Families families);

}  // namespace foothill::chips
