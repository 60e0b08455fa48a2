// Quantisation with given scales, and the way back.
#include <c10/util/accumulate.h>

#include <algorithm>

#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"
#include "ops/npu/quant/target.h"

namespace foothill::ops::quant {
namespace {

// A scale or offset has one element, or one for each position of the axis and 1s elsewhere.
void check_along_axis(const Call& call, const Argument& tensor, const Tensor& x, int64_t axis) {
  if (!tensor.defined() || tensor.sym_numel() == 1) return;
  call.check(axis >= -x.dim() && axis < x.dim(), kOpsParam, "axis ", axis,
             " is out of range for an input of shape ", x.sym_sizes());
  const bool fits =
      tensor.sym_numel() == x.sym_size(axis) &&
      (tensor.dim() == 1 || (tensor.dim() == x.dim() && tensor.sym_size(axis) == x.sym_size(axis)));
  call.check(fits, kOpsParam, tensor.name, " must have 1 element, or ", x.sym_size(axis),
             " along axis ", axis, ", but has shape ", tensor.sym_sizes());
}

void check_dividing(const Call& call, const args::Quantize& a, const Encoding& to) {
  call.check(
      to.code && to.bits() >= 8, kOpsType,
      "Param (dtype) must be Int8, UInt8, Int32, HiFloat8, Float8_e4m3fn, Float8_e5m2, but got ",
      to.name());
  call.refuse_other_dtypes("scales", a.scales.scalar_type(), {at::kFloat, at::kBFloat16});
  if (!a.zero_points.defined()) return;
  call.refuse_other_dtypes("zero_points", a.zero_points.scalar_type(),
                           {at::kChar, at::kByte, at::kInt, at::kBFloat16});
}

void check_multiplying(const Call& call, const args::Quantize& a, const Encoding& to) {
  call.check(to.is(Code::kInt8) || to.is(Code::kInt4) || to.is_float8(), kOpsType,
             "without div_mode, dtype must be qint8, quint4x2 or an 8-bit float, but got ",
             to.name());
  call.refuse_unless(a.axis >= -2, kPtaAcl, "without div_mode, axis must be at least -2, but got ",
                     a.axis);
  if (a.axis == -2) call.require(chips::kFullQuantisation);
  call.refuse_other_dtypes("scales", a.scales.scalar_type(), {a.self.scalar_type()});
  if (!a.zero_points.defined()) return;
  call.refuse_other_dtypes("zero_points", a.zero_points.scalar_type(), {a.self.scalar_type()});
  call.refuse_unless(a.zero_points.sym_sizes() == a.scales.sym_sizes(), kPtaAcl,
                     "zero_points must have the shape of scales, ", a.scales.sym_sizes(),
                     ", but has ", a.zero_points.sym_sizes());
}

}  // namespace

Tensor quantize(const Call& call, const args::Quantize& a) {
  const Encoding to = target_named(call, "dtype", a.dtype);
  a.div_mode ? check_dividing(call, a, to) : check_multiplying(call, a, to);
  const int64_t axis = a.div_mode ? a.axis : std::min<int64_t>(a.axis, -1);
  check_along_axis(call, a.scales, a.self, axis);
  check_along_axis(call, a.zero_points, a.self, axis);
  Tensor y = call.empty(packed_sizes(call, a.self.sym_sizes(), to), to.storage);
  if (call.is_meta() || y.numel() == 0) return y;

  const Tensor x = a.self.contiguous();
  const int64_t channels =
      std::max(a.scales.numel(), a.zero_points.defined() ? a.zero_points.numel() : 1);
  const int64_t inner =
      channels == 1
          ? 1
          : c10::multiply_integers(x.sizes().slice(at::maybe_wrap_dim(axis, x.dim()) + 1));
  const std::vector<float> scale = floats_of(a.scales, channels);
  const std::vector<float> offset = floats_of(a.zero_points, channels);
  kernels::quantize(read(x), {scale.data(), data_or_null(offset), channels, inner},
                    a.div_mode ? kernels::Scaling::kDivide : kernels::Scaling::kMultiply,
                    write_codes(y, to), x.numel(), torch_threads());
  return y;
}

Tensor anti_quant(const Call& call, const args::AntiQuant& a) {
  const Encoding from = !a.src_dtype && a.x.scalar_type() == at::kInt
                            ? kPackedInt4
                            : encoding_in(call, a.x, "src_dtype", a.src_dtype);
  call.check(from == kInt8 || from == kPackedInt4 || from.is_float8(), kOpsType,
             "x must be int8, int4 packed in int32, or an 8-bit float, but is ", from.name());
  require_encoding(call, from);
  if (from == kPackedInt4) call.require(chips::kFullQuantisation);
  const Encoding to =
      a.dst_dtype ? encoding_named(call, "dst_dtype", *a.dst_dtype) : encoding_of(at::kHalf);
  call.check(is_kernel_float(to.storage), kOpsType,
             "dst_dtype must be float16 or bfloat16, but got ", to.name());
  call.refuse_other_dtypes("dst_dtype", to.storage, {at::kHalf, at::kBFloat16});
  const c10::SymDimVector sizes = unpacked_sizes(call, a.x, from);
  const c10::SymInt columns = sizes.empty() ? 1 : sizes.back();
  call.check(a.scale.dim() == 1 && (a.scale.sym_numel() == 1 || a.scale.sym_numel() == columns),
             kOpsParam, "scale must have shape [1] or [", columns, "], but has ",
             a.scale.sym_sizes());
  if (a.offset.defined()) {
    call.refuse_other_dtypes("offset", a.offset.scalar_type(), {a.scale.scalar_type()});
    call.check_shape(a.offset, a.scale.sym_sizes());
  }
  Tensor y = call.empty(sizes, to.storage);
  if (call.is_meta() || y.numel() == 0) return y;

  const Tensor codes = a.x.contiguous();
  const int64_t channels = a.scale.numel();
  const std::vector<float> scale = floats_of(a.scale, channels);
  const std::vector<float> offset = floats_of(a.offset, channels);
  kernels::dequantize(read_codes(codes, from), {scale.data(), data_or_null(offset), channels},
                      write(y), y.numel(), torch_threads());
  return y;
}

}  // namespace foothill::ops::quant
