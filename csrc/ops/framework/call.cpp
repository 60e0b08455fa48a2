#include "ops/framework/call.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <sstream>

#include "ops/framework/tensors.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/rules.h"

namespace foothill::ops {

std::string joined(Reason reason) {
  std::ostringstream text;
  for (const ReasonPart& part : reason) text << part;
  return text.str();
}

Call::Call(std::string_view op, std::initializer_list<Argument> inputs)
    : op_(op), device_(c10::DeviceType::CPU) {
  for (const Argument& input : inputs) {
    if (!input.defined()) continue;
    inputs_.push_back(input);
    if (device_.is_cpu()) device_ = input.device();
  }
  for (const Argument& input : inputs_) {
    if (input.device() != device_) {
      runtime::fail_on_mixed_devices(op, input.name, input.device(), device_);
    }
  }
  if (inputs_.empty() && inputs.size() != 0) check_given(*inputs.begin());
  check(!device_.is_cpu(), kOpsParam,
        "Expected all tensors to be on the same device, but the inputs are on cpu, not npu");
}

Call::Call(std::string_view op, Inputs inputs, c10::Device device, Kernels kernels, bool is_repeat)
    : op_(op),
      inputs_(std::move(inputs)),
      device_(device),
      kernels_(kernels),
      is_repeat_(is_repeat) {}

void Call::fail_for(ErrorCode code, Reason reason) const {
  runtime::fail(op_, code, joined(reason));
}

void Call::apply(const chips::Rule& rule, Reason got) const {
  if (is_repeat_ || (rule.generation && rule.generation != generation())) return;
  runtime::apply_rule(op_, rule, joined(got));
}

// PyTorch lets None through to an argument that is not optional.
void Call::check_given(const Argument& tensor) const {
  check(tensor.defined(), kOpsParam, tensor.name, " must be a tensor, but got None");
}

void Call::check_dtype(const Argument& tensor, Dtypes allowed, ErrorCode code) const {
  check_given(tensor);
  if (std::ranges::find(allowed, tensor.scalar_type()) != allowed.end()) return;
  fail(code, tensor.name, " must be ", dtype_choices(allowed), ", but got ",
       dtype_name(tensor.scalar_type()));
}

void Call::check_float(const Argument& tensor) const {
  check_dtype(tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  require_arithmetic(tensor.scalar_type());
}

void Call::check_shape(const Argument& tensor, c10::SymIntArrayRef shape) const {
  check_given(tensor);
  check(tensor.sym_sizes() == shape, kOpsParam, tensor.name, " must have shape ", shape,
        ", but got ", tensor.sym_sizes());
}

void Call::check_broadcasts(const Argument& tensor, c10::SymIntArrayRef shape) const {
  const c10::SymIntArrayRef own = tensor.sym_sizes();
  const auto fits = [](const c10::SymInt& size, const c10::SymInt& full) {
    return TORCH_GUARD_OR_FALSE(size.sym_eq(1)) || size == full;
  };
  check(own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits),
        kOpsParam, tensor.name, " must broadcast to ", shape, ", but got ", own);
}

void Call::check_like(const Argument& tensor, c10::SymIntArrayRef shape,
                      at::ScalarType dtype) const {
  check_shape(tensor, shape);
  check_dtype(tensor, {dtype});
}

void Call::check_like(const Argument& tensor, const Tensor& model) const {
  check_like(tensor, model.sym_sizes(), model.scalar_type());
}

bool Call::has_known_sizes() const {
  return std::ranges::none_of(inputs_, [](const Argument& input) {
    return input.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  });
}

// Null if the aclnn kernel takes every input's format.
const Argument* Call::input_that_blocks_aclnn(Kernels kernels) const {
  if (kernels == Kernels::kAclnnOnlyFormatAware) return nullptr;
  const auto* blocked = std::ranges::find_if(inputs_, runtime::has_private_format);
  const bool takes_formats =
      blocked == inputs_.end() ||
      (kernels == Kernels::kBothFormatAware && runtime::aclnn_multiplies(inputs_[0], inputs_[1]));
  return takes_formats ? nullptr : blocked;
}

Generation Call::generation_among(Kernels kernels) const {
  if (kernels == Kernels::kAclnnOnly || kernels == Kernels::kAclnnOnlyFormatAware) {
    return Generation::kAclnn;
  }
  const bool aclop = kernels == Kernels::kAclopOnly || runtime::options().jit_compile ||
                     input_that_blocks_aclnn(kernels) != nullptr;
  return aclop ? Generation::kAclop : Generation::kAclnn;
}

Generation Call::generation() const {
  return generation_among(kernels_);
}

Generation Call::choose(Kernels kernels) const {
  const Generation generation = generation_among(kernels);
  if (generation == Generation::kAclop) {
    require(chips::kAclopKernels, kPtaNotSupport);
  } else if (const Argument* blocked = input_that_blocks_aclnn(kernels)) {
    runtime::refuse(op_, {{chips::Evidence::kSource, "torchnpugen/gen.py"}, kPtaNotSupport},
                    joined({"it has only an aclnn kernel, which does not take ", blocked->name,
                            " in ", chips::name_of(runtime::format_of(*blocked))}));
  }
  return generation;
}

Tensor Call::empty(at::IntArrayRef sizes, at::ScalarType dtype) const {
  if (device_.is_meta()) return at::empty(sizes, at::device(device_).dtype(dtype));
  return empty_npu(sizes, dtype, device_.index());
}

Tensor Call::empty(c10::SymIntArrayRef sizes, at::ScalarType dtype) const {
  if (device_.is_meta()) return at::empty_symint(sizes, at::device(device_).dtype(dtype));
  return empty(C10_AS_INTARRAYREF_SLOW(sizes), dtype);
}

bool needs_gradient(const Tensor& tensor) {
  return tensor.defined() && ((c10::GradMode::is_enabled() && tensor.requires_grad()) ||
                              tensor._fw_grad(/*level=*/0).defined());
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

std::string dtype_choices(Dtypes dtypes) {
  std::string choices;
  for (const at::ScalarType& dtype : dtypes) {
    if (!choices.empty()) choices += &dtype + 1 == dtypes.end() ? " or " : ", ";
    choices += dtype_name(dtype);
  }
  return choices;
}

}  // namespace foothill::ops
