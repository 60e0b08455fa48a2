// An entry of the tables in chips/rules/, as the generator writes it. docs/dev/rules.md has the
// keys.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "chips/chip.h"
#include "chips/evidence.h"

namespace foothill::chips {

struct Operand;

// Ascend has two generations of kernels: the older aclop and the newer aclnn. Here they differ only
// in what they refuse, and in the dtypes and formats of some results.
enum class Generation : uint8_t { kAclop, kAclnn };

struct Rule {
  enum Effect : uint8_t { kRefusal, kFallback, kPrecision, kDefect, kConversion, kSync };
  enum Error : uint8_t { kRuntime, kType, kValue, kIndex, kNotImplemented };

  std::string_view name;
  std::string_view operators;  // Stems, or "name.overload".
  std::string_view says;
  std::string_view fix;
  Basis basis;
  Families chips = kEveryFamily;
  std::optional<Generation> generation = {};

  // Null if an operator's own code decides. It is given the arguments that `operands` names.
  bool (*when)(const Operand* operands) = nullptr;
  std::string_view operands = {};
  bool reads_sizes = false;

  Effect effect = kRefusal;
  Error error = kRuntime;
  int code = -1;                        // The digits after ERR, or -1 for a message without them.
  std::string_view vendor_kernel = {};  // If the check is inside it.
  bool gated = false;                   // TORCH_NPU_FALLBACK_CPU_DISABLE=1 refuses this fallback.
  bool fatal = false;                   // No result can be computed, so even lenient mode fails.
};

// One span for each table.
std::span<const std::span<const Rule>> rule_tables();

}  // namespace foothill::chips
