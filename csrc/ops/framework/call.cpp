#include "ops/framework/call.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "ops/framework/tensors.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"

namespace foothill::ops {
namespace {

// Whether `count` elements from the start of `out` reach into the bytes that `input` spans.
bool would_reach(const Tensor& out, int64_t count, const Tensor& input) {
  if (count == 0 || input.numel() == 0) return false;
  const int64_t begin = out.storage_offset() * out.element_size();
  const auto input_end = static_cast<int64_t>(at::detail::computeStorageNbytes(
      input.sizes(), input.strides(), input.element_size(), input.storage_offset()));
  return begin < input_end &&
         input.storage_offset() * input.element_size() < begin + count * out.element_size();
}

}  // namespace

Call::Call(std::string_view op, std::initializer_list<Argument> inputs)
    : op_(op), device_(c10::DeviceType::CPU) {
  for (const Argument& input : inputs) {
    if (input.tensor == nullptr) continue;
    inputs_.push_back(input);
    if (device_.is_cpu()) device_ = input.tensor->device();
  }
  for (const Argument& input : inputs_) {
    if (input.tensor->device() != device_) {
      runtime::fail_on_mixed_devices(op, input.name, input.tensor->device(), device_);
    }
  }
  if (inputs_.empty() && inputs.size() != 0) {
    fail(kOpsParam, inputs.begin()->name, " must be a tensor, but got None");
  }
  check(!device_.is_cpu(), kOpsParam,
        "Expected all tensors to be on the same device, but the inputs are on cpu, not npu");
}

void Call::check_dtype(std::string_view name, const Tensor& tensor,
                       std::initializer_list<at::ScalarType> allowed, ErrorCode code) const {
  if (std::ranges::find(allowed, tensor.scalar_type()) != allowed.end()) return;
  std::string choices;
  for (const at::ScalarType& dtype : allowed) {
    if (!choices.empty()) choices += &dtype + 1 == allowed.end() ? " or " : ", ";
    choices += dtype_name(dtype);
  }
  fail(code, name, " must be ", choices, ", but got ", dtype_name(tensor.scalar_type()));
}

Generation Call::choose(Kernels kernels) const {
  if (kernels == Kernels::kAclnnOnlyFormatAware) return Generation::kAclnn;
  const auto* blocked = std::ranges::find_if(
      inputs_, [](const Argument& input) { return runtime::has_private_format(*input.tensor); });
  const bool aclnn_takes_formats =
      blocked == inputs_.end() ||
      (kernels == Kernels::kBothFormatAware &&
       runtime::aclnn_multiplies(*inputs_[0].tensor, *inputs_[1].tensor));
  const bool has_aclop = kernels != Kernels::kAclnnOnly;
  if (kernels != Kernels::kAclopOnly && aclnn_takes_formats &&
      !(has_aclop && runtime::options().jit_compile)) {
    return Generation::kAclnn;
  }
  if (has_aclop) {
    require(chips::kAclopKernels, kPtaNotSupport);
    return Generation::kAclop;
  }
  refuse_unless(false, kPtaNotSupport, "it has only an aclnn kernel, which does not take ",
                blocked->name, " in ", chips::name_of(runtime::format_of(*blocked->tensor)));
  return Generation::kAclnn;
}

Tensor Call::empty(at::IntArrayRef sizes, at::ScalarType dtype) const {
  if (device_.is_meta()) return at::empty(sizes, at::device(device_).dtype(dtype));
  return empty_npu(sizes, dtype, device_.index());
}

Tensor Call::empty(c10::SymIntArrayRef sizes, at::ScalarType dtype) const {
  if (device_.is_meta()) return at::empty_symint(sizes, at::device(device_).dtype(dtype));
  return empty(C10_AS_INTARRAYREF_SLOW(sizes), dtype);
}

Out::Out(const Call& call, std::string_view name, Tensor& out, at::IntArrayRef sizes,
         at::ScalarType dtype)
    : call_(call), out_(out), sizes_(sizes.begin(), sizes.end()) {
  if (out.device() != call.device()) {
    runtime::fail_on_mixed_devices(call.op(), name, out.device(), call.device());
  }
  call.check_dtype(name, out, {dtype});
  const bool fits = out.sizes() == sizes;
  if (fits) at::assert_no_internal_overlap(out);
  for (const auto& [input_name, input] : call.inputs()) {
    if (!out.is_alias_of(*input)) continue;
    shares_storage_ = true;
    if (fits) {
      at::assert_no_overlap(out, *input);
    } else if (out.is_same(*input) || would_reach(out, c10::multiply_integers(sizes), *input)) {
      call.fail(kOpsParam, name, " cannot be resized from ", out.sizes(), " to ", sizes,
                ", because it shares memory with ", input_name);
    }
  }
}

const Tensor& Out::dense() {
  if (!dense_.defined()) {
    if (!shares_storage_) at::native::resize_output(out_, sizes_);
    const bool direct = !shares_storage_ && out_.is_contiguous();
    dense_ = direct ? out_ : call_.empty(sizes_, out_.scalar_type());
  }
  return dense_;
}

Tensor& Out::commit() {
  if (!dense().is_same(out_)) {
    at::native::resize_output(out_, sizes_);
    out_.copy_(dense_);
  }
  return out_;
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

}  // namespace foothill::ops
