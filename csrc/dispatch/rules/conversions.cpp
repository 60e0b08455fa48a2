// Sources: Ascend/pytorch, TensorFactories.cpp, ToKernelNpu.cpp, TensorProperties.cpp,
// CloneKernelOpApi.cpp and ResizeNpu.cpp.
#include "dispatch/rules/conversions.h"

#include <ATen/core/Tensor.h>

#include "chips/rules/copies.h"
#include "dispatch/inner_steps.h"
#include "dispatch/rules/copies.h"
#include "dispatch/rules/dtypes.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/report/host_sync.h"
#include "runtime/rules.h"

namespace foothill::dispatch {
namespace {

using OptionalMemoryFormat = std::optional<c10::MemoryFormat>;

// Autograd casts each gradient to its input's dtype and layout, and fails if it gets another.
bool is_users_conversion() {
  return !runtime::KernelScope::active() && !is_autograds_step();
}

bool asks_for_channels_last(OptionalMemoryFormat format) {
  return (format == c10::MemoryFormat::ChannelsLast ||
          format == c10::MemoryFormat::ChannelsLast3d) &&
         is_users_conversion();
}

// Says whether the rule was met.
bool meets_memory_format_rule(std::string_view op, OptionalMemoryFormat format,
                              const chips::Rule& rule) {
  if (!asks_for_channels_last(format)) return false;
  runtime::apply_rule(op, rule);
  return true;
}

OptionalMemoryFormat memory_format_in(const c10::IValue& value) {
  return value.toOptional<c10::MemoryFormat>();
}

// copy_(self, src, non_blocking)
void check_copy_into(ConstValues arguments, Verdict& verdict) {
  const at::Tensor& self = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  if (!self.defined() || !source.defined()) return;
  check_copy(source, {self.device(), self.scalar_type(), self}, arguments[2].toBool(), verdict);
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
  const OptionalMemoryFormat format = memory_format_in(arguments[kMemoryFormat]);
  verdict.refused = meets_memory_format_rule("to", format, chips::rules::kToChannelsLast);
  if (verdict.refused) return;
  const auto device = arguments[kDevice].toOptional<c10::Device>().value_or(self.device());
  const auto dtype =
      loses_float64(arguments)
          ? at::kFloat
          : arguments[kDtype].toOptional<c10::ScalarType>().value_or(self.scalar_type());
  if (device.is_privateuseone()) check_new_dtype("empty", dtype);
  check_copy(self, {device, dtype, at::Tensor(), format != c10::MemoryFormat::Contiguous},
             arguments[kNonBlocking].toBool(), verdict);
}

void replace_float64(Values arguments) {
  if (!loses_float64(arguments)) return;
  runtime::warn_once("Device do not support double dtype now, dtype cast replace with float.");
  runtime::apply_rule("to", chips::rules::kToFloat64);
  arguments[kDtype] = at::kFloat;
}

// clone(self, memory_format)
void check_clone(ConstValues arguments, Verdict& verdict) {
  const at::Tensor& self = arguments[0].toTensor();
  check_new_dtype("empty", self.scalar_type());
  if (runtime::has_private_format(self)) {
    verdict.refused = runtime::apply_rule("clone", chips::rules::kCloneOfPrivateFormat,
                                          std::string(chips::name_of(runtime::format_of(self))));
    if (verdict.refused) return;
  }
  check_copy(self, {self.device(), self.scalar_type(), at::Tensor()}, /*non_blocking=*/false,
             verdict);
}

// Only the aclnn kernel can preserve strides, and neither knows channels_last.
void make_clone_contiguous(Values arguments) {
  const bool on_aclop =
      runtime::options().jit_compile || runtime::has_private_format(arguments[0].toTensor());
  if (ignores_memory_format("clone", memory_format_in(arguments[1])) ||
      (on_aclop && is_users_conversion())) {
    arguments[1] = c10::MemoryFormat::Contiguous;
  }
}

// resize_(self, size, memory_format)
void drop_resizes_memory_format(Values arguments) {
  if (ignores_memory_format("resize_", memory_format_in(arguments[2])))
    arguments[2] = c10::IValue();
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
    op.substitute = make_clone_contiguous;
  } else if (name == "aten::_local_scalar_dense") {
    op.rules = {[](ConstValues, Verdict&) { runtime::kReadsValue.record("item"); }};
  } else if (name == "aten::resize_" || name == "aten::set_") {
    op.accesses[0] = Access::kNone;  // They mend a storage that is too small.
    if (name == "aten::resize_") op.substitute = drop_resizes_memory_format;
  } else if (op.name == "resize_as") {
    if (name == "aten::resize_as_") op.accesses[0] = Access::kNone;
    op.accesses[1] = Access::kNone;
  } else {
    return false;
  }
  op.may_overflow = op.checks_new_dtypes = false;
  return true;
}

void check_new_dtype(std::string_view op, c10::ScalarType dtype) {
  if (c10::isComplexType(dtype) && runtime::options().jit_compile &&
      !runtime::KernelScope::active()) {
    runtime::apply_rule(op, chips::rules::kComplexUnderJit);
  }
}

void check_new_dtypes(std::string_view op, ConstValues results) {
  if ((dtypes_on_npu(results) & (chips::dtypes::kComplex | chips::dtypes::kComplex32)) != 0) {
    check_new_dtype(op, at::kComplexFloat);
  }
}

void check_empty_format(std::optional<c10::MemoryFormat> format) {
  meets_memory_format_rule("empty", format, chips::rules::kEmptyChannelsLast);
}

bool refuses_contiguous_format(c10::MemoryFormat format) {
  return meets_memory_format_rule("contiguous", format, chips::rules::kContiguousChannelsLast);
}

bool ignores_memory_format(std::string_view op, std::optional<c10::MemoryFormat> format) {
  return meets_memory_format_rule(op, format, chips::rules::kIgnoredChannelsLast);
}

}  // namespace foothill::dispatch
