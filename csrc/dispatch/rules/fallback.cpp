// Sources: Ascend/pytorch, VariableFallbackKernel.cpp and CpuFallbackUtils.h.
#include "dispatch/rules/fallback.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/report/host_sync.h"

namespace foothill::dispatch {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;

// clang-format off
// Reached only through an operator that the card has, on a route that the card does not take.
constexpr std::string_view kStandIns =
    "_scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward _weight_norm_interface "
    "_weight_norm_interface_backward";

// These share a dispatch key with structured operators, but their composite has no out form in it.
constexpr std::string_view kUnstructuredComposites = "narrow_copy pixel_shuffle pixel_unshuffle";

// clang-format on

bool is_out_form_of(const c10::FunctionSchema& out, const c10::FunctionSchema& plain) {
  const auto inputs = std::ranges::count(out.arguments(), false, &c10::Argument::is_out);
  return out.arguments().back().is_out() &&
         std::equal(plain.arguments().begin(), plain.arguments().end(), out.arguments().begin(),
                    out.arguments().begin() + inputs,
                    [](const auto& a, const auto& b) { return *a.type() == *b.type(); });
}

// A structured operator allocates its result and calls its out form, which is what falls back.
std::string name_that_falls_back(const OperatorHandle& op) {
  if (op.schema().name().starts_with("aten::") &&
      op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional)) {
    auto& dispatcher = c10::Dispatcher::singleton();
    const std::string wanted = "aten::" + chips::stem_of(op.schema().name());
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto other = name.name == wanted ? dispatcher.findSchema(name) : std::nullopt;
      if (other && is_out_form_of(other->schema(), op.schema())) return c10::toString(name);
    }
  }
  return c10::toString(op.operator_name());
}

void fall_back_to_cpu(const std::string& name) {
  constexpr std::string_view kFix =
      "Build it from operators that the card has, or keep it out of the hot loop.";
  constexpr chips::Basis kBasis{chips::Evidence::kSource, "VariableFallbackKernel.cpp"};
  runtime::record_finding({runtime::FindingKind::kCpuFallback, name,
                           "the card runs it on the CPU, on copies", kFix, kBasis});
  if (runtime::cpu_fallback_disabled()) {
    runtime::refuse(
        name, {kBasis, runtime::kOpsNotSupport, kFix},
        "The operator '" + name +
            "' would execute its main computation on CPU through dispatcher backend fallback "
            "because no kernel is registered for the NPU PrivateUse1 backend, but CPU fallback "
            "is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1.");
    return;
  }
  runtime::warn_once(
      "CAUTION: The operator '" + name +
      "' is not currently supported on the NPU backend and will fall back to run on the "
      "CPU. This may have performance implications.");
}

}  // namespace

bool falls_back(const OperatorHandle& op, const chips::OperatorRules& card) {
  const auto has = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  const std::string stem = chips::stem_of(op.schema().name());
  const bool composite = has(DispatchKey::CompositeExplicitAutograd) ||
                         has(DispatchKey::CompositeImplicitAutograd) ||
                         (has(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
                          chips::lists(kUnstructuredComposites, stem));
  return !card.kernels.any() && has(DispatchKey::CPU) && !composite &&
         !chips::lists(kStandIns, stem);
}

Rule fallback_rule(const OperatorHandle& op) {
  return [name = name_that_falls_back(op)](ConstValues /*arguments*/, Verdict& verdict) {
    runtime::host_wait = runtime::HostWait::kForCopy;
    fall_back_to_cpu(name);
    verdict.may_overflow = false;
  };
}

}  // namespace foothill::dispatch
