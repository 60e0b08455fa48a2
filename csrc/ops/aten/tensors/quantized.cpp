// PyTorch's own quantized tensors, which the card can make, read back and flip, and little else.
#include <ATen/ops/q_per_channel_axis_native.h>
#include <ATen/ops/q_per_channel_scales_native.h>
#include <ATen/ops/q_per_channel_zero_points_native.h>
#include <ATen/ops/q_scale_native.h>
#include <ATen/ops/q_zero_point_native.h>
#include <ATen/ops/qscheme_native.h>
#include <ATen/quantized/QTensorImpl.h>
#include <torch/library.h>

#include <utility>

#include "dispatch/launch.h"
#include "ops/framework/call.h"

namespace foothill::ops {
namespace {

// Another tensor over the same elements. It is quantized if it is given a quantizer.
template <class Impl, class... Quantizer>
Tensor relabelled(const Tensor& tensor, c10::DispatchKey key, at::ScalarType dtype,
                  Quantizer... quantizer) {
  Tensor result =
      at::detail::make_tensor<Impl>(c10::Storage(tensor.storage()), c10::DispatchKeySet(key),
                                    c10::scalarTypeToTypeMeta(dtype), std::move(quantizer)...);
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
  return result;
}

Tensor with_quantizer(const Tensor& integers, const at::QuantizerPtr& quantizer) {
  return relabelled<at::QTensorImpl>(integers, c10::DispatchKey::QuantizedPrivateUse1,
                                     quantizer->scalar_type(), quantizer);
}

Tensor integers_of(const Tensor& quantized) {
  return relabelled<c10::TensorImpl>(quantized, c10::DispatchKey::PrivateUse1,
                                     c10::toUnderlying(quantized.scalar_type()));
}

// One launch that reads the inputs, and whose steps meet no rules.
Tensor computed(std::string_view name, at::TensorList inputs, c10::function_ref<Tensor()> steps) {
  Tensor result;
  dispatch::launch(name, inputs, {}, [&] { result = steps(); });
  return result;
}

// The least and the greatest integer of a quantized dtype.
std::pair<int64_t, int64_t> range_of(const Call& call, at::ScalarType dtype) {
  if (dtype == at::kQInt8) return {INT8_MIN, INT8_MAX};
  if (dtype == at::kQUInt8) return {0, UINT8_MAX};
  call.check(dtype == at::kQInt32, kOpsType, "dtype must be qint8, quint8 or qint32, but got ",
             dtype_name(dtype));
  return {INT32_MIN, INT32_MAX};
}

Tensor rounded_into(const Tensor& steps, at::ScalarType dtype, std::pair<int64_t, int64_t> range) {
  // float32 does not hold the ends of int32.
  const Tensor whole =
      steps.round_().nan_to_num_(0).to(dtype == at::kQInt32 ? at::kDouble : at::kFloat);
  return whole.clamp_(range.first, range.second).to(c10::toUnderlying(dtype));
}

// Float32 values that broadcast along an axis of the tensor.
Tensor along_axis(const Tensor& values, const Tensor& tensor, int64_t axis) {
  c10::DimVector sizes(tensor.dim(), 1);
  sizes[axis] = values.numel();
  return values.to(at::kFloat).reshape(sizes);
}

Tensor affine_per_tensor(const Tensor& self, double scale, int64_t zero_point,
                         at::ScalarType dtype) {
  const Call call("quantize_per_tensor", {{"self", self}});
  call.check_dtype({"self", self}, {at::kFloat});
  const auto range = range_of(call, dtype);
  call.check(zero_point >= range.first && zero_point <= range.second, kOpsValue,
             "zero_point must be from ", range.first, " to ", range.second, ", but got ",
             zero_point);
  const Tensor integers = computed(call.op(), {self}, [&] {
    return rounded_into(self.div(scale).add_(zero_point), dtype, range);
  });
  return with_quantizer(integers, at::make_per_tensor_affine_quantizer(scale, zero_point, dtype));
}

Tensor affine_per_channel(const Tensor& self, const Tensor& scales, const Tensor& zero_points,
                          int64_t axis, at::ScalarType dtype) {
  const Call call("quantize_per_channel",
                  {{"self", self}, {"scales", scales}, {"zero_points", zero_points}});
  call.check_dtype({"self", self}, {at::kFloat});
  call.check_dtype({"scales", scales}, {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16});
  call.check_dtype({"zero_points", zero_points},
                   {at::kChar, at::kByte, at::kShort, at::kInt, at::kLong});
  call.check(axis >= 0 && axis < self.dim(), kOpsParam, "axis ", axis,
             " is out of range for an input of shape ", self.sizes());
  call.check_shape({"scales", scales}, {self.sym_size(axis)});
  call.check_shape({"zero_points", zero_points}, {self.sym_size(axis)});
  const auto range = range_of(call, dtype);
  at::QuantizerPtr quantizer;
  const Tensor integers = computed(call.op(), {self, scales, zero_points}, [&] {
    quantizer = at::make_per_channel_affine_quantizer(scales, zero_points, axis, dtype);
    const Tensor steps = self.div(along_axis(scales, self, axis));
    return rounded_into(steps.add_(along_axis(zero_points, self, axis)), dtype, range);
  });
  return with_quantizer(integers, quantizer);
}

Tensor affine_values(const Tensor& self) {
  const Tensor integers = integers_of(self);
  if (self.qscheme() == at::kPerTensorAffine) {
    return computed("dequantize", {integers}, [&] {
      return integers.to(at::kFloat).sub_(self.q_zero_point()).mul_(self.q_scale());
    });
  }
  const Tensor scales = self.q_per_channel_scales();
  const Tensor zero_points = self.q_per_channel_zero_points();
  const int64_t axis = self.q_per_channel_axis();
  return computed("dequantize", {integers, scales, zero_points}, [&] {
    const Tensor steps = integers.to(at::kFloat).sub_(along_axis(zero_points, self, axis));
    return steps.mul_(along_axis(scales, self, axis));
  });
}

Tensor copy_of_integers(const Tensor& self) {
  return integers_of(self).clone();
}

Tensor flip_quantized(const Tensor& self, at::IntArrayRef dims) {
  Call("flip", {{"self", self}})
      .check(self.qscheme() == at::kPerTensorAffine, kOpsNotSupport,
             "a quantized tensor must have one scale, not one for each channel");
  return with_quantizer(integers_of(self).flip(dims), at::get_qtensorimpl(self)->quantizer());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("quantize_per_tensor", TORCH_FN(affine_per_tensor));
  m.impl("quantize_per_channel", TORCH_FN(affine_per_channel));
}

TORCH_LIBRARY_IMPL(aten, QuantizedPrivateUse1, m) {
  m.impl("dequantize.self", TORCH_FN(affine_values));
  m.impl("int_repr", TORCH_FN(copy_of_integers));
  m.impl("flip", TORCH_FN(flip_quantized));
  m.impl("qscheme", TORCH_FN(at::native::qscheme_quant));
  m.impl("q_scale", TORCH_FN(at::native::q_scale_quant));
  m.impl("q_zero_point", TORCH_FN(at::native::q_zero_point_quant));
  m.impl("q_per_channel_scales", TORCH_FN(at::native::q_per_channel_scales));
  m.impl("q_per_channel_zero_points", TORCH_FN(at::native::q_per_channel_zero_points));
  m.impl("q_per_channel_axis", TORCH_FN(at::native::q_per_channel_axis));
}

}  // namespace foothill::ops
