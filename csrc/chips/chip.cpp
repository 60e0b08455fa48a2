#include "chips/chip.h"

#include <array>
#include <stdexcept>

#include "chips/text.h"

namespace foothill::chips {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

struct FamilyName {
  Family family;
  std::string_view name;
  std::string_view usual_chip;
};

constexpr std::array<FamilyName, 6> kFamilyNames{{{k910A, "910A", "Ascend910A"},
                                                  {k310P, "310P", "Ascend310P3"},
                                                  {kA2, "A2", "Ascend910B1"},
                                                  {k310B, "310B", "Ascend310B1"},
                                                  {kA3, "A3", "Ascend910_9391"},
                                                  {k950, "950", "Ascend950DT"}}};

}  // namespace

// Names and numbers: Ascend/pytorch, NpuVariables.h. Memory: vllm-ascend's tutorials for A2, A3 and
// 310P; the sizes of 910A, 310B and 950 are unconfirmed.
std::span<const Chip> known_chips() {
  static const Chip chips[] = {
      {"Ascend910PremiumA", 100, k910A, 32 * kGiB}, {"Ascend910ProA", 101, k910A, 32 * kGiB},
      {"Ascend910A", 102, k910A, 32 * kGiB},        {"Ascend910ProB", 103, k910A, 32 * kGiB},
      {"Ascend910B", 104, k910A, 32 * kGiB},        {"Ascend310P1", 200, k310P, 48 * kGiB},
      {"Ascend310P2", 201, k310P, 48 * kGiB},       {"Ascend310P3", 202, k310P, 48 * kGiB},
      {"Ascend310P4", 203, k310P, 48 * kGiB},       {"Ascend310P5", 204, k310P, 48 * kGiB},
      {"Ascend310P7", 205, k310P, 48 * kGiB},       {"Ascend910B1", 220, kA2, 64 * kGiB},
      {"Ascend910B2", 221, kA2, 64 * kGiB},         {"Ascend910B2C", 222, kA2, 64 * kGiB},
      {"Ascend910B3", 223, kA2, 64 * kGiB},         {"Ascend910B4", 224, kA2, 32 * kGiB},
      {"Ascend910B4-1", 225, kA2, 64 * kGiB},       {"Ascend310B1", 240, k310B, 8 * kGiB},
      {"Ascend310B2", 241, k310B, 8 * kGiB},        {"Ascend310B3", 242, k310B, 8 * kGiB},
      {"Ascend310B4", 243, k310B, 8 * kGiB},        {"Ascend910_9391", 250, kA3, 64 * kGiB},
      {"Ascend910_9392", 251, kA3, 64 * kGiB},      {"Ascend910_9381", 252, kA3, 64 * kGiB},
      {"Ascend910_9382", 253, kA3, 64 * kGiB},      {"Ascend910_9372", 254, kA3, 64 * kGiB},
      {"Ascend910_9362", 255, kA3, 64 * kGiB},      {"Ascend910_9363", 256, kA3, 64 * kGiB},
      {"Ascend950DT", 260, k950, 128 * kGiB},       {"Ascend950PR", 260, k950, 128 * kGiB}};
  return chips;
}

Chip find_chip(std::string_view name) {
  const std::string wanted = upper_case(name);
  if (wanted == "910B") {
    throw std::invalid_argument(
        "chip '" + std::string(name) +
        "' is ambiguous: say A2 for Ascend910B1 to Ascend910B4, or Ascend910B for the "
        "first-generation part");
  }
  for (const FamilyName& family : kFamilyNames) {
    if (wanted == family.name) return find_chip(family.usual_chip);
  }
  std::string choices;
  for (const Chip& chip : known_chips()) {
    if (upper_case(chip.name) == wanted || upper_case(chip.name) == "ASCEND" + wanted) return chip;
    choices += (choices.empty() ? "" : ", ") + chip.name;
  }
  if (constexpr std::string_view kPrefix = "ASCEND950"; wanted.starts_with(kPrefix)) {
    Chip chip = find_chip("950");
    chip.name = "Ascend950" + wanted.substr(kPrefix.size());
    return chip;
  }
  throw std::invalid_argument("unknown chip '" + std::string(name) + "'; choose a family (" +
                              family_names(kEveryFamily) + ") or a SoC name (" + choices + ")");
}

std::string family_names(Families families) {
  std::string names;
  for (const FamilyName& family : kFamilyNames) {
    if ((families & family.family) == 0) continue;
    families &= ~family.family;
    if (!names.empty()) names += families == 0 ? " and " : ", ";
    names += family.name;
  }
  return names;
}

}  // namespace foothill::chips
