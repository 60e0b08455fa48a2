// Source: Ascend/op-plugin, GeluOutKernelNpu.cpp, GeluOutKernelNpuOpApi.cpp and their gradients.
#include "dispatch/rules/gelu.h"

#include "chips/rules/elementwise.h"
#include "dispatch/rules/formats.h"
#include "runtime/machine.h"
#include "runtime/rules.h"

namespace foothill::dispatch {

Substitution gelu_substitution(const OperatorInfo& op) {
  const auto index = op.schema.argumentIndexWithName("approximate");
  const bool forward = op.name == "gelu";
  if (!index || !(forward || op.name == "gelu_backward")) return {};
  return [index = *index, forward, &schema = op.schema](Values arguments) {
    // The aclop kernel has only the one form.
    const bool exact = runtime::gelu_is_exact() &&
                       generation_of("gelu", {.aclop = true, .aclnn = true}, schema, arguments) ==
                           chips::Generation::kAclnn;
    if (exact || arguments[index].toStringView() != "none") return;
    arguments[index] = "tanh";
    if (forward) runtime::apply_rule("gelu", chips::rules::kGeluTanhForm);
  };
}

}  // namespace foothill::dispatch
