#include "ops/framework/out.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>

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

Out::Out(const Call& call, std::string_view name, Tensor& out, at::IntArrayRef sizes,
         at::ScalarType dtype)
    : call_(call), out_(out), sizes_(sizes.begin(), sizes.end()) {
  if (out.device() != call.device()) {
    runtime::fail_on_mixed_devices(call.op(), name, out.device(), call.device());
  }
  call.check_dtype({name, out}, {dtype});
  const bool fits = out.sizes() == sizes;
  if (fits) at::assert_no_internal_overlap(out);
  for (const Argument& input : call.inputs()) {
    // An out form with a function of its own has `out` among its inputs.
    if (input.name == name || !out.is_alias_of(input)) continue;
    shares_storage_ = true;
    if (fits) {
      at::assert_no_overlap(out, input);
    } else if (out.is_same(input) || would_reach(out, c10::multiply_integers(sizes), input)) {
      call.fail(kOpsParam, name, " cannot be resized from ", out.sizes(), " to ", sizes,
                ", because it shares memory with ", input.name);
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

}  // namespace foothill::ops
