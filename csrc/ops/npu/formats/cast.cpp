// npu_format_cast, and the factories and queries that go with it. They see the caller's own tensor,
// and leave all copying to foothill::npu_format_cast.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include <optional>

#include "dispatch/launch.h"
#include "ops/framework/boxed.h"
#include "ops/npu/formats/operators.h"
#include "ops/npu/formats/real.h"
#include "runtime/device/device.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::formats {
namespace {

using runtime::Format;
using runtime::StorageLayout;

int64_t format_number(const Tensor& tensor) {
  return static_cast<int64_t>(is_real(tensor) ? runtime::format_of(tensor)
                                              : chips::default_format(tensor.dim()));
}

// Whether the cast is done without a copy. Between base formats it relabels the storage itself.
bool settles_in_place(const Tensor& self, Format format) {
  StorageLayout layout = runtime::layout_of(self);
  if (layout.format == format) return true;
  if (chips::is_private(layout.format) || chips::is_private(format)) return false;
  layout.format = format;
  runtime::set_layout(self, std::move(layout));
  return true;
}

Tensor copying_cast(const Tensor& self, int64_t number, std::optional<int64_t> customize_dtype,
                    std::optional<int64_t> input_dtype) {
  return call_operator("foothill::npu_format_cast", {self, number, customize_dtype, input_dtype})[0]
      .toTensor();
}

Tensor cast(const Call& call, const Tensor& self, int64_t number,
            std::optional<int64_t> customize_dtype, std::optional<int64_t> input_dtype) {
  const Format format = runtime::parse_format(call.op(), number);
  if (is_real(self) && settles_in_place(self, format)) return self;
  return copying_cast(self, number, customize_dtype, input_dtype);
}

Tensor make_empty(const Call& call, const args::EmptyWithFormat& a, bool keep_format) {
  const Format format = runtime::parse_format(call.op(), a.acl_format);
  const at::Device device = a.device.value_or(at::Device(runtime::kNpu));
  const at::Layout layout = a.layout.value_or(at::kStrided);
  call.check(device.type() == runtime::kNpu || device.is_meta(), kOpsParam,
             "device must be an npu, but got ", device);
  call.check(!a.pin_memory.value_or(false), kOpsType, "Only dense CPU tensors can be pinned");
  call.check(layout == at::kStrided, kOpsParam, "layout must be strided, but got ", layout);
  call.check(format != Format::kFractalNzC08, kNoCode,
             "FRACTAL_NZ_C0_8 can only come from npu_format_cast");
  Tensor result = at::empty(a.size, at::dtype(c10::dtype_or_default(a.dtype)).device(device));
  if (!is_real(result)) return result;
  const Format granted = runtime::granted_format(format, a.size, keep_format);
  const StorageLayout padded =
      runtime::reformatted(call.op(), StorageLayout::plain(result), granted);
  // Padding is zeroed.
  dispatch::launch(call.op(), {}, {result}, [&] { runtime::set_layout(result, padded); });
  return result;
}

}  // namespace

Tensor format_cast(const Call& call, const args::FormatCast& a) {
  return cast(call, a.self, a.acl_format, a.customize_dtype, a.input_dtype);
}

Tensor format_cast_tensor(const Call& call, const args::FormatCast& a) {
  return cast(call, a.self, format_number(a.dst), a.customize_dtype, a.input_dtype);
}

Tensor format_cast_aclnn(const Call& call, const args::FormatCastAclnn& a) {
  return cast(call, a.self, a.acl_format, a.customize_dtype, std::nullopt);
}

Tensor format_cast_input_dtype(const Call& call, const args::FormatCastInputDtype& a) {
  return cast(call, a.self, a.acl_format, a.customize_dtype, a.input_dtype);
}

// Values do not change, so neither autograd nor a compiler needs to hear of it.
Tensor format_cast_in_place(const Call& call, const args::FormatCast& a) {
  const Format format = runtime::parse_format(call.op(), a.acl_format);
  if (!is_real(a.self) || settles_in_place(a.self, format)) return a.self;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const Tensor result = copying_cast(a.self, a.acl_format, a.customize_dtype, a.input_dtype);
  c10::TensorImpl& impl = *a.self.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(result.storage());
  impl.set_sizes_and_strides(result.sizes(), result.strides(), result.storage_offset());
  impl._set_conj(result.is_conj());
  impl._set_neg(result.is_neg());
  return a.self;
}

TwoTensors format_cast_backward(const Call& /*call*/, const args::FormatCastBackward& a) {
  return {a.grad, Tensor()};
}

int64_t get_npu_format(const Call& /*call*/, const args::GetNpuFormat& a) {
  return format_number(a.self);
}

int64_t get_storage_size(const Call& /*call*/, const args::GetStorageSize& a) {
  return c10::multiply_integers(runtime::layout_of(a.self).physical_sizes());
}

Tensor empty_with_format(const Call& call, const args::EmptyWithFormat& a) {
  return make_empty(call, a, /*keep_format=*/true);
}

Tensor unsafe_empty_with_format(const Call& call, const args::EmptyWithFormat& a) {
  return make_empty(call, a, a.keep_format);
}

}  // namespace foothill::ops::formats
