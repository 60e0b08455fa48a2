// Sources: Ascend/pytorch, TensorFactories.cpp, ToKernelNpu.cpp, TensorProperties.cpp,
// VariableFallbackKernel.cpp and CpuFallbackUtils.h.
#include "runtime/rules.h"

#include <c10/core/GradMode.h>

#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/report/findings.h"

// From torch/csrc/autograd/graph_task.h, which would bring all of ATen with it.
namespace torch::autograd {
int get_current_graph_task_id();
bool get_current_graph_task_keep_graph();
}  // namespace torch::autograd

namespace foothill::runtime {
namespace {

using namespace chips::dtypes;

static_assert(bit_of(c10::kByte) == kUInt8 && bit_of(c10::kBool) == kBool &&
              bit_of(c10::kBFloat16) == kBrainFloat16 && bit_of(c10::kUInt64) == kUInt64 &&
              static_cast<int>(c10::ScalarType::NumOptions) <= 64);

// The lines that programs match on. The report leaves them out.
std::string vendor_error(std::string_view kernel, chips::Dtypes dtypes) {
  return c10::str("\nNPU function error: call ", kernel, " failed, error code is 161002",
                  "\nAclNN_Parameter_Error(EZ1001): Tensor self not implemented for ",
                  chips::vendor_dtype_names(dtypes), ".");
}

}  // namespace

// Autograd casts each gradient to its input's dtype, and fails if it gets another. A checkpoint's
// second forward also runs during backward, but with gradients on in a graph that is not kept.
bool is_users_conversion() {
  return !KernelScope::active() &&
         (torch::autograd::get_current_graph_task_id() == -1 ||
          (c10::GradMode::is_enabled() && !torch::autograd::get_current_graph_task_keep_graph()));
}

void refuse_as_reported(std::string_view op, const chips::ReportedRefusal& refusal,
                        chips::Dtypes used) {
  const std::string dtypes = chips::dtype_names(used);
  if (!refusal.through_torch_npu) {
    record_finding(FindingKind::kUndocumentedDtype, op,
                   dtypes + " has failed on this chip under another framework", refusal.fix);
    return;
  }
  const std::string reason = "the card refuses " + dtypes + "; no chip is known to accept it";
  if (refusal.vendor_kernel.empty()) {
    refuse(op, kOpsType, reason, refusal.fix);
  } else {
    refuse(op, kPtaAcl, reason + vendor_error(refusal.vendor_kernel, used), refusal.fix);
  }
}

void refuse_bfloat16(std::string_view op, std::string_view vendor_kernel) {
  refuse(op, kPtaAcl,
         c10::str(settings().chip.name, " does not support ", chips::kBFloat16.what,
                  "; chips that do: ", chips::family_names(chips::kBFloat16.families),
                  vendor_error(vendor_kernel, kBrainFloat16)),
         "Use float16 or float32, and convert bfloat16 data on the CPU before moving it.");
}

void check_new_dtype(std::string_view op, c10::ScalarType dtype) {
  if (!c10::isComplexType(dtype) || !options().jit_compile || KernelScope::active()) return;
  refuse(op, kOpsNotSupport,
         "Current settings do not support Complex dtype. Please try again with jit_compile=False.",
         "Call torch.npu.set_compile_mode(jit_compile=False) first.");
}

bool refuse_memory_format(std::string_view op, std::optional<c10::MemoryFormat> format,
                          const char* message) {
  if (format != c10::MemoryFormat::ChannelsLast && format != c10::MemoryFormat::ChannelsLast3d) {
    return false;
  }
  if (!is_users_conversion()) return false;
  refuse(op, kOpsNotSupport, message, "Drop channels_last: the card chooses its own layouts.");
  return true;
}

c10::ScalarType instead_of_float64() {
  if (!is_users_conversion()) return c10::kDouble;
  warn_once("Device do not support double dtype now, dtype cast replace with float.");
  record_finding(FindingKind::kPrecisionChange, "to", "float64 becomes float32",
                 "Use float32, or move the tensor to the CPU for this step.");
  return c10::kFloat;
}

void fall_back_to_cpu(const std::string& name) {
  constexpr std::string_view kFix =
      "Build it from operators that the card has, or keep it out of the hot loop.";
  record_finding(FindingKind::kCpuFallback, name, "the card runs it on the CPU, on copies", kFix);
  if (cpu_fallback_disabled()) {
    refuse(name, kOpsNotSupport,
           "The operator '" + name +
               "' would execute its main computation on CPU through dispatcher backend fallback "
               "because no kernel is registered for the NPU PrivateUse1 backend, but CPU fallback "
               "is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1.",
           kFix);
    return;
  }
  warn_once("CAUTION: The operator '" + name +
            "' is not currently supported on the NPU backend and will fall back to run on the "
            "CPU. This may have performance implications.");
}

}  // namespace foothill::runtime
