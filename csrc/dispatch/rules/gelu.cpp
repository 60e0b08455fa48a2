// Source: Ascend/op-plugin, GeluOutKernelNpuOpApi.cpp and GeluBackwardKernelNpuOpApi.cpp.
#include "dispatch/rules/gelu.h"

#include "runtime/machine.h"
#include "runtime/report/findings.h"

namespace foothill::dispatch {

Substitution gelu_substitution(const OperatorInfo& op) {
  const auto index = op.schema.argumentIndexWithName("approximate");
  const bool forward = op.name == "gelu";
  if (!index || !(forward || op.name == "gelu_backward")) return {};
  return [index = *index, forward](Values arguments) {
    if (runtime::gelu_is_exact() || arguments[index].toStringView() != "none") return;
    arguments[index] = "tanh";
    if (!forward) return;
    runtime::record_finding(
        runtime::FindingKind::kPrecisionChange, "gelu", "exact GELU becomes the tanh form",
        "Pass approximate=\"tanh\", or set TORCH_NPU_USE_COMPATIBLE_IMPL=1 for the exact form.");
  };
}

}  // namespace foothill::dispatch
