#include "chips/chip.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

#include "chips/text.h"

namespace foothill::chips {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

struct FamilyName {
  Family family;
  std::string_view name;
  std::string_view usual_chip;
  std::array<std::string_view, 3> aliases;  // As short_name() gives them.
};

constexpr std::array<FamilyName, 6> kFamilyNames{
    {{k910A, "910A", "Ascend910A", {}},
     {k310P, "310P", "Ascend310P3", {}},
     {kA2, "A2", "Ascend910B1", {"ATLASA2"}},
     {k310B, "310B", "Ascend310B1", {}},
     {kA3, "A3", "Ascend910_9391", {"ATLASA3", "91093", "910C"}},
     {k950, "950", "Ascend950DT", {}}}};

constexpr std::string_view kBrand = "ASCEND";
constexpr std::string_view kPadding = ",. \t\r\n";

std::string short_name(std::string_view name) {
  const std::string result = folded(trim(name, kPadding));
  return result.starts_with(kBrand) ? result.substr(kBrand.size()) : result;
}

const FamilyName* find_family(std::string_view name) {
  const std::string wanted = short_name(name);
  // This one is also a SoC's own name.
  if (wanted.empty() || upper_case(trim(name, kPadding)) == "ASCEND910A") return nullptr;
  for (const FamilyName& family : kFamilyNames) {
    if (wanted == family.name || std::ranges::count(family.aliases, wanted) != 0) return &family;
  }
  return nullptr;
}

// What to say instead, or nothing if the name can mean only one family.
std::string_view ambiguity(std::string_view name) {
  const std::string wanted = short_name(name);
  if (wanted == "910B" && upper_case(trim(name, kPadding)) != "ASCEND910B") {
    return "A2 for Ascend910B1 to Ascend910B4, or Ascend910B for the first-generation part";
  }
  if (wanted == "910") return "910A, A2 or A3";
  return wanted == "310" ? "310P or 310B" : "";
}

// A 950's full name ends in a part number, as in Ascend950PR_9599. No source lists them all.
bool is_950_part(std::string_view text) {
  return text.size() == 4 && text.starts_with("95") &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0; });
}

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
  const std::string quoted = "chip '" + std::string(name) + "'";
  const std::string wanted = short_name(name);
  if (wanted.find(',') != std::string::npos) {
    throw std::invalid_argument(quoted +
                                " is a list, but a process has one chip: give the list to "
                                "`foothill run --chip` or `pytest --npu-chip`");
  }
  if (const std::string_view advice = ambiguity(name); !advice.empty()) {
    throw std::invalid_argument(quoted + " is ambiguous: say " + std::string(advice));
  }
  const FamilyName* family = find_family(name);
  const std::string soc = family != nullptr ? short_name(family->usual_chip) : wanted;
  std::string choices;
  for (Chip chip : known_chips()) {
    const std::string known = short_name(chip.name);
    if (soc == known) return chip;
    if (chip.family == k950 && soc.starts_with(known) && is_950_part(soc.substr(known.size()))) {
      chip.name.append("_").append(soc, known.size());
      return chip;
    }
    choices += (choices.empty() ? "" : ", ") + chip.name;
  }
  throw std::invalid_argument("unknown " + quoted + "; choose a family (" +
                              family_names(kEveryFamily) + ") or a SoC name (" + choices + ")");
}

bool names_a_family(std::string_view name) {
  return find_family(name) != nullptr;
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
