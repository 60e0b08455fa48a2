#include "runtime/errors.h"

#include <c10/util/Exception.h>
#include <unistd.h>

#include <ctime>
#include <iomanip>
#include <iostream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "chips/environment.h"
#include "runtime/device/device.h"
#include "runtime/fork.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/report/expectation.h"
#include "runtime/report/findings.h"
#include "runtime/report/muting.h"

namespace foothill::runtime {
namespace {

using chips::variable;

ForkSafeMutex warnings_mutex;
constinit thread_local uint64_t thread_refusals = 0;

bool warnings_are_on() {
  const auto deprecated_spelling = variable("TORCH_NPU_DISABLED_WARNING");
  return variable("TORCH_NPU_WARNING_DISABLE", deprecated_spelling) != "1" &&
         variable("RANK", "0") == "0";
}

void print_once(const std::string& text) {
  const std::scoped_lock lock(warnings_mutex);
  static auto* const seen = new std::set<std::string>;
  // Texts that quote sizes could differ at every step of a long run.
  constexpr size_t kMaxWarnings = 1000;
  if (seen->size() == kMaxWarnings) return;
  if (seen->insert(text).second && warnings_are_on()) std::cerr << "Warning: " + text + "\n";
}

std::string describe_refusal(std::string_view op, const Refusal& refusal,
                             const std::string& reason) {
  return c10::str(op, ": ", reason, "\nEvidence: ", name_of(refusal.basis.evidence), " (",
                  refusal.basis.source, ")", error_trailer(refusal.code));
}

}  // namespace

constinit std::atomic<Expectation> test_expects = nullptr;

std::string_view error_reason(int code) {
  static const std::map<int, std::string_view> reasons{
      {0, "success"},
      {1, "invalid parameter"},
      {2, "invalid type"},
      {3, "invalid value"},
      {4, "invalid pointer"},
      {5, "internal error"},
      {6, "memory error"},
      {7, "feature not supported"},
      {8, "resource not found"},
      {9, "resource unavailable"},
      {10, "system call failed"},
      {11, "timeout error"},
      {12, "permission error"},
      {100, "call acl api failed"},
      {200, "call hccl api failed"},
      {300, "call ge api failed"},
      {999, "applicaiton exception"}};  // The card spells it so.
  return reasons.at(code % 1000);
}

std::string error_trailer(int code) {
  static const std::map<int, std::string_view> modules{{0, "PTA"},   {1, "OPS"},  {2, "DIST"},
                                                       {3, "GRAPH"}, {4, "PROF"}, {99, "UNKNOWN"}};
  if (code == kNoCode || variable("TORCH_NPU_COMPACT_ERROR_OUTPUT") == "1") return "";

  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::ostringstream text;
  text << "\n[ERROR] " << std::put_time(&local, "%Y-%m-%d-%H:%M:%S") << " (PID:" << getpid()
       << ", Device:" << int{current_device()} << ", RankID:" << variable("RANK", "-1") << ") ERR"
       << std::setfill('0') << std::setw(5) << code << ' ' << modules.at(code / 1000) << ' '
       << error_reason(code);
  return text.str();
}

void fail(std::string_view op, ErrorCode code, const std::string& reason) {
  TORCH_CHECK(false, op, ": ", reason, error_trailer(code));
}

bool refuse(std::string_view op, const Refusal& refusal, const std::string& reason) {
  if (KernelScope::is_past_refusal() && !refusal.fatal) return false;
  const std::string_view first_line = std::string_view(reason).substr(0, reason.find('\n'));
  const bool is_guess = refusal.basis.evidence == chips::Evidence::kInferred;
  const Finding finding{is_guess ? FindingKind::kDoubt : FindingKind::kRefusal, op, first_line,
                        refusal.fix, refusal.basis};
  if (is_muted(finding) && !refusal.fatal) return false;
  record_finding(finding);
  if (is_guess) return false;
  const auto expects = test_expects.load();
  if (settings().lenient && !refusal.fatal &&
      (expects == nullptr || !expects(refusal.error, describe_refusal(op, refusal, reason)))) {
    print_once(c10::str("The card would refuse ", op, ": ", first_line));
    return true;
  }
  ++thread_refusals;
  const std::string message = describe_refusal(op, refusal, reason);
  TORCH_CHECK_TYPE(refusal.error != chips::Rule::kType, message);
  TORCH_CHECK_VALUE(refusal.error != chips::Rule::kValue, message);
  TORCH_CHECK_INDEX(refusal.error != chips::Rule::kIndex, message);
  TORCH_CHECK_NOT_IMPLEMENTED(refusal.error != chips::Rule::kNotImplemented, message);
  TORCH_CHECK(false, message);
}

std::string vendor_error(std::string_view kernel, std::string_view complaint) {
  return c10::str("\nNPU function error: call ", kernel, " failed, error code is 161002",
                  "\nAclNN_Parameter_Error(EZ1001): ", complaint, ".");
}

uint64_t refusals_thrown() {
  return thread_refusals;
}

void require(std::string_view op, const chips::Capability& capability, ErrorCode code) {
  if (supports(capability)) return;
  const std::string fix =
      c10::str("Avoid ", capability.what, " on this chip, or move to one that has it.");
  refuse(op, {capability.basis, code, fix},
         c10::str(settings().chip.name, " does not support ", capability.what,
                  "; chips that do: ", chips::family_names(capability.families)));
}

void not_implemented(const std::string& what) {
  record_gap(what);
  TORCH_CHECK_NOT_IMPLEMENTED(false, "Foothill does not implement ", what);
}

void fail_on_mixed_devices(std::string_view op, std::string_view argument, c10::Device found,
                           c10::Device expected) {
  fail(op, kOpsParam,
       c10::str("Expected all tensors to be on the same device, but found at least two devices, ",
                expected, " and ", found, "! (argument ", argument, " is on ", found, ")"));
}

void warn_once(const std::string& text) {
  if (Muting::current() == nullptr || !Muting::current()->mutes_warnings()) print_once(text);
}

}  // namespace foothill::runtime
