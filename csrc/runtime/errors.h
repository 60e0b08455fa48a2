// Errors and warnings in the form that Ascend programs expect.
//
// A user can tell three failures apart: bad input (fail), a chip's refusal (refuse), and a gap in
// Foothill (not_implemented).
#pragma once

#include <c10/core/Device.h>
#include <c10/util/StringUtil.h>

#include <string>
#include <string_view>

#include "chips/capabilities.h"
#include "chips/rule.h"

namespace foothill::runtime {

// The digits after ERR in an error's last line: 1000 times the module, plus the reason.
enum ErrorCode : int {
  kNoCode = -1,  // The card's message has no such line.
  kPtaParam = 1,
  kPtaType = 2,
  kPtaValue = 3,
  kPtaInternal = 5,
  kPtaNotSupport = 7,
  kPtaAcl = 100,  // A check inside the vendor's kernel.
  kOpsParam = 1001,
  kOpsType = 1002,
  kOpsValue = 1003,
  kOpsInternal = 1005,
  kOpsNotSupport = 1007,
  kDistParam = 2001,
  kDistType = 2002,
  kDistValue = 2003,
  kDistNotSupport = 2007,
  kDistTimeout = 2011,
  kDistHccl = 2200,
};

// Such as "invalid parameter".
std::string_view error_reason(int code);

// "\n[ERROR] <time> (PID:1, Device:0, RankID:-1) ERR01001 OPS invalid parameter", or nothing under
// TORCH_NPU_COMPACT_ERROR_OUTPUT=1.
std::string error_trailer(int code);

// Throws RuntimeError "<op>: <reason>" with the trailer.
[[noreturn]] void fail(std::string_view op, ErrorCode code, const std::string& reason);

struct Refusal {
  chips::Basis basis;
  ErrorCode code;
  std::string_view fix = {};  // Advice for the report, as a sentence.
  chips::Rule::Error error = chips::Rule::kRuntime;
  bool fatal = false;  // No result can be computed, so even lenient mode fails.
};

// Fails because the card would, though a result could be computed. Lenient mode warns and returns
// true. A guess is only a doubt. Most callers want apply_rule(), of runtime/rules.h.
bool refuse(std::string_view op, const Refusal& refusal, const std::string& reason);

// The further lines of a reason, for a check inside one of the vendor's kernels.
std::string vendor_error(std::string_view kernel, std::string_view complaint);

// Refuses, naming the chips that have the capability, unless this chip is among them.
void require(std::string_view op, const chips::Capability& capability, ErrorCode code = kPtaAcl);

// Throws NotImplementedError "Foothill does not implement <what>".
[[noreturn]] void not_implemented(const std::string& what);

[[noreturn]] void fail_on_mixed_devices(std::string_view op, std::string_view argument,
                                        c10::Device found, c10::Device expected);

// Goes to stderr, past Python's warning filters, as the card's warnings do.
void warn_once(const std::string& text);

}  // namespace foothill::runtime
