#include "runtime/rules.h"

#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/report/host_sync.h"

namespace foothill::runtime {
namespace {

using chips::Rule;

FindingKind kind_of(const Rule& rule) {
  constexpr FindingKind kKinds[] = {FindingKind::kRefusal,          FindingKind::kCpuFallback,
                                    FindingKind::kPrecisionChange,  FindingKind::kUpstreamDefect,
                                    FindingKind::kFormatConversion, FindingKind::kHostSync};
  return rule.basis.evidence == chips::Evidence::kInferred ? FindingKind::kDoubt
                                                           : kKinds[rule.effect];
}

std::string reason_for(const Rule& rule, const std::string& got) {
  std::string reason(rule.says);
  if (!got.empty()) reason += ", but got " + got;
  if (rule.generation == chips::Generation::kAclop) reason += "; this is the aclop kernel's limit";
  if (rule.chips != chips::kEveryFamily) {
    reason +=
        "; chips without this limit: " + chips::family_names(chips::kEveryFamily & ~rule.chips);
  }
  if (rule.vendor_kernel.empty()) return reason;
  return reason + vendor_error(rule.vendor_kernel, rule.says);
}

}  // namespace

bool apply_rule(std::string_view op, const Rule& rule, const std::string& got) {
  if ((settings().chip.family & rule.chips) == 0) return false;
  if (KernelScope::is_past_refusal() && !rule.fatal) return false;
  if (rule.effect == Rule::kRefusal) {
    return refuse(op, {rule.basis, ErrorCode{rule.code}, rule.fix, rule.error, rule.fatal},
                  reason_for(rule, got));
  }
  if (kind_of(rule) == FindingKind::kHostSync) host_wait = HostWait::kForStream;
  if (kind_of(rule) == FindingKind::kCpuFallback) host_wait = HostWait::kForCopy;
  record_finding({kind_of(rule), op, rule.says, rule.fix, rule.basis});
  if (!rule.gated || !cpu_fallback_disabled()) return false;
  return refuse(op, {rule.basis, kOpsNotSupport, rule.fix},
                c10::str(rule.says,
                         ", but CPU fallback is disabled by "
                         "TORCH_NPU_FALLBACK_CPU_DISABLE=1."));
}

}  // namespace foothill::runtime
