// What the launch path knows of an operator. It is worked out once, so that a call pays only for
// the rules that its operator has.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chips/formats.h"

namespace c10 {
class OperatorHandle;
}

namespace foothill::dispatch {

// A call's arguments in the schema's order, or its results.
using Values = std::span<c10::IValue>;
using ConstValues = std::span<const c10::IValue>;

enum class Access : uint8_t {
  kRead,
  kUpdate,     // Read, and then written.
  kOverwrite,  // What it held before does not matter.
  kNone,       // Only its sizes or its storage are looked at.
};

inline bool is_written(Access access) {
  return access == Access::kUpdate || access == Access::kOverwrite;
}

struct FormatRequest {
  std::optional<chips::Format> format;  // None means the ordinary one for the rank.
  bool keep = false;                    // Even where internal formats are not allowed.
};

// What the rules decide about one call, short of refusing it.
struct Verdict {
  // Lenient mode has passed over a refusal. The card would have stopped, so others only repeat it.
  bool refused = false;
  // It computes on the card, so a chip without infinities saturates its results.
  bool may_overflow = false;
  c10::SmallVector<FormatRequest, 3> formats;  // One for each result, or none.
};

// Refuses a call, records findings, and fills in the verdict. It looks at dtypes, sizes, formats
// and options but never at values, so it serves fake tensors too.
using Rule = std::function<void(ConstValues arguments, Verdict& verdict)>;

// Changes arguments as the card's front end silently does.
using Substitution = std::function<void(Values arguments)>;

struct OperatorInfo {
  // Has no rules yet, and takes the accesses from the schema, which must outlive it.
  explicit OperatorInfo(const c10::FunctionSchema& schema);

  void rename(std::string_view new_name);

  const c10::FunctionSchema& schema;
  const char* label = nullptr;           // The name, for those who outlive this.
  std::string name;                      // As errors and findings give it: "add" for aten::add_.
  c10::SmallVector<Access, 8> accesses;  // One for each argument.
  std::vector<Rule> rules;
  Substitution substitute;
  std::function<bool(ConstValues arguments)> takes_aclop;  // Empty if it never does.

  bool touches_values = true;       // If not, it is the host's work, and belongs to no stream.
  bool gives_values = false;        // Its results on the host depend on values on the device.
  bool is_copy = false;             // copy_ or _to_copy.
  bool may_overflow = true;         // Unless a rule says otherwise.
  bool takes_overflow = false;      // Its last written argument receives the overflow flag.
  bool checks_new_dtypes = true;    // Its results count as new tensors.
  bool adds_name_to_errors = true;  // Those of PyTorch's own operators stay as they are.
  bool widens_steps = false;        // See KernelScope.
};

// For an operator of PyTorch or of another library.
OperatorInfo describe(const c10::OperatorHandle& op);

// The same, kept for good. For ATen's operators, which are never unregistered.
const OperatorInfo& info_of(const c10::OperatorHandle& op);

// Gives every form of an ATen operator, named by its stem, one more rule: that of an own kernel.
// make_rule may return an empty one for a form. Declare it as a global.
struct RuleFor {
  RuleFor(std::string_view stem, Rule (*make_rule)(const OperatorInfo& op));
};

}  // namespace foothill::dispatch
