// Quantisation with given scales, and the way back.
#include <c10/util/accumulate.h>

#include <algorithm>

#include "chips/rules/quantize.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/bounds.h"
#include "ops/framework/buffers.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/row_groups.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::quant {
namespace {

// A scale or offset has one element, or one for each position of the axis and 1s elsewhere.
void check_along_axis(const Call& call, const Argument& tensor, const Tensor& x, int64_t axis) {
  if (!tensor.defined() || tensor.sym_numel() == 1) return;
  check_axis(call, "axis", axis, x);
  const bool fits =
      tensor.sym_numel() == x.sym_size(axis) &&
      (tensor.dim() == 1 || (tensor.dim() == x.dim() && tensor.sym_size(axis) == x.sym_size(axis)));
  call.check(fits, kOpsParam, tensor.name, " must have 1 element, or ", x.sym_size(axis),
             " along axis ", axis, ", but has shape ", tensor.sym_sizes());
}

Encoding quantize_target(const Call& call, const args::Quantize& a) {
  const Encoding to = target_named(call, "dtype", a.dtype);
  if (a.div_mode) {
    call.check(
        to.code && to.bits() >= 8, kOpsType,
        "Param (dtype) must be Int8, UInt8, Int32, HiFloat8, Float8_e4m3fn, Float8_e5m2, but got ",
        to.name());
    return to;
  }
  // The multiplying kernel fills an int32 with eight int4.
  if (to.is(Code::kInt32)) {
    require_encoding(call, kPackedInt4);
    return kPackedInt4;
  }
  call.check(to.is(Code::kInt8) || to.is(Code::kInt4) || to.is_float8(), kOpsType,
             "without div_mode, dtype must be qint8, quint4x2 or an 8-bit float, but got ",
             to.name());
  return to;
}

Encoding anti_quant_source(const Call& call, const args::AntiQuant& a) {
  const at::ScalarType dtype = a.x.scalar_type();
  const Encoding own = dtype == at::kInt    ? kPackedInt4
                       : dtype == at::kByte ? Encoding{at::kByte, Code::kHiFloat8}
                                            : encoding_of(dtype);
  const Encoding from = a.src_dtype ? encoding_in(call, a.x, "src_dtype", a.src_dtype) : own;
  call.check(from == kInt8 || from == kPackedInt4 || from.is_float8(), kOpsType,
             "x must be int8, int4 packed in int32, or an 8-bit float, but is ", from.name());
  call.refuse_unless(from == own, chips::rules::kAntiQuantSrcDtype, from.name(), " for ",
                     dtype_name(dtype));
  require_encoding(call, from);
  return from;
}

}  // namespace

Tensor quantize(const Call& call, const args::Quantize& a) {
  const Encoding to = quantize_target(call, a);
  const int64_t axis = a.div_mode ? a.axis : std::min<int64_t>(a.axis, -1);
  check_along_axis(call, a.scales, a.self, axis);
  check_along_axis(call, a.zero_points, a.self, axis);
  Tensor y = call.empty(packed_sizes(call, a.self.sym_sizes(), to), to.storage);
  if (call.is_meta() || y.numel() == 0) return y;

  if (!a.div_mode && chips::is_nz(runtime::format_of(a.self))) {
    runtime::request_format(y, runtime::Format::kFractalNz, /*keep=*/to == kPackedInt4);
  }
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

Tensor group_quant(const Call& call, const args::GroupQuant& a) {
  check_matrix(call, a.x);
  call.check_shape(a.scale, {RowGroups::count_in(call, a.group_index), a.x.sym_size(1)});
  if (a.offset.defined()) call.check_shape(a.offset, {1});
  const Encoding to = encoding_of(a.dst_dtype.value_or(at::kChar));
  call.check(to == kInt8 || to == kPackedInt4, kOpsType,
             "dst_dtype must be int8 or quint4x2, but got ", to.name());
  Tensor y = empty_codes(call, a.x.sym_sizes(), to);
  if (call.is_meta() || y.numel() == 0) return y;

  const RowGroups groups(call, a.group_index, a.x.size(0), RowGroups::kAllEnds);
  const Tensor x = a.x.contiguous();
  const int64_t columns = x.size(1);
  const Float32Array scale(a.scale);
  const std::vector<float> offset = floats_of(a.offset, columns);
  for (int64_t group = 0; group < groups.count(); ++group) {
    const int64_t first = groups.begin(group) * columns;
    kernels::quantize(read(x) + first,
                      {scale.data() + group * columns, data_or_null(offset), columns},
                      Scaling::kMultiply, write_codes(y, to) + first,
                      groups.end(group) * columns - first, torch_threads());
  }
  return y;
}

TwoTensors quant_max(const Call& call, const args::QuantMax& a) {
  const Encoding to = target_named(call, "dst_dtype", a.dst_dtype);
  call.check(to.is_float8(), kOpsType, "dst_dtype must be an 8-bit float, but got ", to.name());
  const Rounding rounding = rounding_named(call, a.round_mode, to);
  // The card does not read a list of one group.
  const c10::SymInt count = RowGroups::count_in(call, a.group_list).max(1);
  const Argument list(a.group_list.name, count == 1 ? Tensor() : Tensor(a.group_list));
  call.check_shape(a.scale, {count});
  const Tensor y = empty_codes(call, a.x.sym_sizes(), to);
  const Tensor maxima = call.empty(a.scale.sym_sizes(), a.x.scalar_type());
  if (call.is_meta()) return {y, maxima};

  const Tensor x = a.x.dim() == 0 ? a.x.view(1) : a.x.contiguous();
  const RowGroups groups(call, list, x.size(0), RowGroups::kAllEnds);
  const std::vector<float> scales = floats_of(a.scale, groups.count());
  maxima.zero_();
  for (int64_t group = 0; group < groups.count(); ++group) {
    const Tensor part = groups.slice(x, group);
    if (part.numel() == 0) continue;
    maxima[group].copy_(part.abs().max());
    kernels::quantize(read(part), {&scales[group]}, Scaling::kMultiply,
                      write_codes(y, to) + groups.begin(group) * (x.numel() / x.size(0)),
                      part.numel(), torch_threads(), rounding);
  }
  return {y, maxima};
}

void quantize_per_tensor(const Call& call, const args::QuantizePerTensor& a) {
  const bool shifts = a.zero_point.sym_numel() != 0;
  call.check_broadcasts(a.scale, a.x.sym_sizes());
  if (shifts) call.check_broadcasts(a.zero_point, a.x.sym_sizes());
  call.check_shape(a.y, a.x.sym_sizes());
  if (call.is_meta()) return;
  const Tensor steps = a.x.to(at::kFloat).div(a.scale.to(at::kFloat)).round_();
  a.y.copy_(encoded(call, shifts ? steps.add_(a.zero_point) : steps, kInt8));
}

Tensor dequant_bias(const Call& call, const args::DequantBias& a) {
  const at::ScalarType dtype = a.output_dtype.value_or(at::kHalf);
  call.check(dtype == at::kHalf || dtype == at::kBFloat16, kOpsParam,
             "output_dtype must be float16 or bfloat16, but got ", dtype_name(dtype));
  call.require_arithmetic(dtype);
  check_matrix(call, a.x);
  call.check_shape(a.weight_scale, {a.x.sym_size(1)});
  if (a.activation_scale.defined()) call.check_shape(a.activation_scale, {a.x.sym_size(0)});
  if (a.bias.defined()) call.check_shape(a.bias, {a.x.sym_size(1)});
  Tensor y = call.empty(a.x.sym_sizes(), dtype);
  if (call.is_meta()) return y;

  const bool integer_bias = a.bias.defined() && !a.bias.is_floating_point();
  const Tensor values = (integer_bias ? a.x.add(a.bias) : Tensor(a.x)).to(at::kFloat);
  values.mul_(a.weight_scale);
  if (a.activation_scale.defined()) values.mul_(a.activation_scale.unsqueeze(1));
  if (a.bias.defined() && !integer_bias) values.add_(a.bias);
  return y.copy_(values);
}

Tensor anti_quant(const Call& call, const args::AntiQuant& a) {
  const Encoding from = anti_quant_source(call, a);
  const Encoding to =
      a.dst_dtype ? encoding_named(call, "dst_dtype", *a.dst_dtype) : encoding_of(at::kHalf);
  call.check(is_kernel_float(to.storage), kOpsType,
             "dst_dtype must be float16 or bfloat16, but got ", to.name());
  call.require_arithmetic(to.storage);
  call.refuse_unless(to.storage != at::kFloat, chips::rules::kAntiQuantDstDtype, to.name());
  const c10::SymDimVector sizes = unpacked_sizes(call, a.x, from);
  const c10::SymInt columns = sizes.empty() ? 1 : sizes.back();
  call.check(a.scale.dim() == 1 && (a.scale.sym_numel() == 1 || a.scale.sym_numel() == columns),
             kOpsParam, "scale must have shape [1] or [", columns, "], but has ",
             a.scale.sym_sizes());
  if (a.offset.defined()) call.check_shape(a.offset, a.scale.sym_sizes());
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
