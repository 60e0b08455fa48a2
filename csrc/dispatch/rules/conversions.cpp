// Sources: Ascend/pytorch, TensorFactories.cpp, ToKernelNpu.cpp, TensorProperties.cpp and
// CopyKernel.cpp.
#include "dispatch/rules/conversions.h"

#include <ATen/core/Tensor.h>

#include "dispatch/inner_steps.h"
#include "dispatch/rules/dtypes.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/report/host_sync.h"

namespace foothill::dispatch {
namespace {

// Autograd casts each gradient to its input's dtype and layout, and fails if it gets another.
bool is_users_conversion() {
  return !runtime::KernelScope::active() && !is_autograds_step();
}

// Says whether it did.
bool refuse_memory_format(std::string_view op, std::optional<c10::MemoryFormat> format,
                          const char* message) {
  if (format != c10::MemoryFormat::ChannelsLast && format != c10::MemoryFormat::ChannelsLast3d) {
    return false;
  }
  if (!is_users_conversion()) return false;
  runtime::refuse(op, runtime::kOpsNotSupport, message,
                  "Drop channels_last: the card chooses its own layouts.");
  return true;
}

// Without aclop kernels, a private format can be copied only to the host.
void check_copied_format(const at::Tensor& tensor) {
  if (runtime::supports(chips::kAclopKernels) || !runtime::has_private_format(tensor)) return;
  runtime::refuse("copy_", runtime::kOpsNotSupport,
                  c10::str(runtime::settings().chip.name, " copies a tensor in ",
                           chips::name_of(runtime::format_of(tensor)),
                           " only to the host; cast it to ND first"));
}

// A copy between dtypes on the device is a cast, which is arithmetic.
void check_copy(const at::Tensor& from, c10::Device device, c10::ScalarType dtype,
                bool non_blocking, Verdict& verdict) {
  if (device.is_cpu()) {
    if (!non_blocking && from.sym_numel().maybe_as_int() != 0) {
      runtime::kCopiesToHost.record("copy_");
    }
    return;
  }
  if (!device.is_privateuseone()) return;
  check_copied_format(from);
  verdict.may_overflow = dtype != from.scalar_type();
  if (verdict.may_overflow && from.is_privateuseone() && !runtime::supports(chips::kBFloat16) &&
      (dtype == at::kBFloat16 || from.scalar_type() == at::kBFloat16)) {
    refuse_bfloat16("to", "aclnnCast");
  }
}

// copy_(self, src, non_blocking)
void check_copy_into(ConstValues arguments, Verdict& verdict) {
  const at::Tensor& self = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  if (!self.defined() || !source.defined()) return;
  check_copied_format(self);
  check_copy(source, self.device(), self.scalar_type(), arguments[2].toBool(), verdict);
}

// The arguments of _to_copy.
enum ToCopy : size_t { kSelf, kDtype, kLayout, kDevice, kPinMemory, kNonBlocking, kMemoryFormat };

// Only a conversion that names no device.
bool loses_float64(ConstValues arguments) {
  return arguments[kDtype].toOptional<c10::ScalarType>() == at::kDouble &&
         arguments[kDevice].isNone() && arguments[kLayout].isNone() &&
         arguments[kSelf].toTensor().scalar_type() != at::kDouble && is_users_conversion();
}

void check_to_copy(ConstValues arguments, Verdict& verdict) {
  const at::Tensor& self = arguments[kSelf].toTensor();
  verdict.refused =
      refuse_memory_format("to", arguments[kMemoryFormat].toOptional<c10::MemoryFormat>(),
                           "Only contiguous_format or preserve_format is supported.");
  if (verdict.refused) return;
  const auto device = arguments[kDevice].toOptional<c10::Device>().value_or(self.device());
  const auto dtype =
      loses_float64(arguments)
          ? at::kFloat
          : arguments[kDtype].toOptional<c10::ScalarType>().value_or(self.scalar_type());
  if (device.is_privateuseone()) check_new_dtype("empty", dtype);
  check_copy(self, device, dtype, arguments[kNonBlocking].toBool(), verdict);
}

void replace_float64(Values arguments) {
  if (!loses_float64(arguments)) return;
  runtime::warn_once("Device do not support double dtype now, dtype cast replace with float.");
  runtime::record_finding(runtime::FindingKind::kPrecisionChange, "to", "float64 becomes float32",
                          "Use float32, or move the tensor to the CPU for this step.");
  arguments[kDtype] = at::kFloat;
}

// clone(self, memory_format)
void check_clone(ConstValues arguments, Verdict& /*verdict*/) {
  check_empty_format(arguments[1].toOptional<c10::MemoryFormat>());
  check_new_dtype("empty", arguments[0].toTensor().scalar_type());
}

}  // namespace

bool add_conversion_rules(OperatorInfo& op) {
  const std::string& name = op.schema.name();
  const bool has_no_overload = op.schema.overload_name().empty();
  if (name == "aten::copy_" && has_no_overload) {
    op.rules = {check_copy_into};
  } else if (name == "aten::_to_copy" && has_no_overload) {
    op.rules = {check_to_copy};
    op.substitute = replace_float64;
  } else if (name == "aten::clone" && has_no_overload) {
    op.rules = {check_clone};
  } else if (name == "aten::_local_scalar_dense") {
    op.rules = {[](ConstValues, Verdict&) { runtime::kReadsValue.record("item"); }};
  } else if (name == "aten::resize_" || name == "aten::set_") {
    op.accesses[0] = Access::kNone;  // They mend a storage that is too small.
  } else {
    return false;
  }
  op.may_overflow = op.checks_new_dtypes = false;
  return true;
}

void check_new_dtype(std::string_view op, c10::ScalarType dtype) {
  if (!c10::isComplexType(dtype) || !runtime::options().jit_compile ||
      runtime::KernelScope::active()) {
    return;
  }
  runtime::refuse(
      op, runtime::kOpsNotSupport,
      "Current settings do not support Complex dtype. Please try again with jit_compile=False.",
      "Call torch.npu.set_compile_mode(jit_compile=False) first.");
}

void check_new_dtypes(std::string_view op, ConstValues results) {
  if ((dtypes_on_npu(results) & (chips::dtypes::kComplex | chips::dtypes::kComplex32)) != 0) {
    check_new_dtype(op, at::kComplexFloat);
  }
}

void check_empty_format(std::optional<c10::MemoryFormat> format) {
  refuse_memory_format("empty", format,
                       "Only c10::MemoryFormat::Contiguous is supported for creating a npu tensor");
}

bool refuses_contiguous_format(c10::MemoryFormat format) {
  return refuse_memory_format("contiguous", format,
                              "NPU contiguous operator only supported contiguous memory format.");
}

}  // namespace foothill::dispatch
