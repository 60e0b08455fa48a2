// Quantisation after a linear map that spreads a row's outliers over its other values.
#include <ATen/TensorOperators.h>

#include "ops/framework/block_scales.h"
#include "ops/npu/quant_blocks/operators.h"

namespace foothill::ops::quant_blocks {
namespace {

void check_rotation(const Call& call, const args::RotateQuant& a) {
  const int64_t axis = a.axis.value_or(-1);
  call.check(a.x.dim() > 0 && (axis == -1 || axis == a.x.dim() - 1), kOpsParam,
             "axis must be the last of x, but got ", axis, " for shape ", a.x.sym_sizes());
  call.check(!a.transpose_y.value_or(false), kOpsParam, "transpose_y must be False");
  call.check(a.rotation.dim() == 2 || a.rotation.dim() == 3, kOpsParam,
             "rotation must be 2-D or 3-D, but has shape ", a.rotation.sym_sizes());
  const c10::SymInt side = a.rotation.sym_size(-1);
  call.check(side > 0 && a.x.sym_size(-1) % side == 0, kOpsParam, "the last size of rotation (",
             side, ") must divide that of x (", a.x.sym_size(-1), ")");
  c10::SymDimVector shape{side, side};
  if (a.rotation.dim() == 3) shape.insert(shape.begin(), a.x.sym_size(-1) / side);
  call.check_like(a.rotation, shape, a.x.scalar_type());
  if (a.alpha.defined()) call.check_shape(a.alpha, {1});
}

// In the dtype of x.
Tensor rotated(const Call& call, const args::RotateQuant& a) {
  if (call.is_meta() || a.x.numel() == 0) return a.x;
  const int64_t side = a.rotation.size(-1);
  const Tensor blocks = a.x.contiguous().view({-1, a.x.size(-1) / side, side});
  const Tensor rotation = a.rotation.contiguous();
  const Tensor product = rotation.dim() == 2 ? blocks.matmul(rotation)
                                             : blocks.transpose(0, 1).bmm(rotation).transpose(0, 1);
  return product.reshape(a.x.sizes());
}

Tensor clipped(const Call& call, const Tensor& values, const Tensor& alpha) {
  if (call.is_meta() || !alpha.defined()) return values;
  const auto share = alpha.item<float>();
  const bool clips = share > 0 && share < 1;
  if (!clips) return values;
  const Tensor maxima = block_maxima(call, values.unsqueeze(-2), {1, kMxBlock}).squeeze(-2);
  const Tensor limit = spread(maxima * share, -1, kMxBlock, values.size(-1));
  return values.to(at::kFloat).clamp(-limit, limit);
}

// One row for each matrix of x, in its dtype.
Tensor kronecker_rows(const Call& call, const args::KroneckerQuant& a) {
  if (call.is_meta() || a.x.numel() == 0) return a.x.flatten(1);
  const Tensor right = a.x.contiguous().matmul(a.kronecker_p2.contiguous());
  return a.kronecker_p1.contiguous().expand({a.x.size(0), -1, -1}).bmm(right).flatten(1);
}

}  // namespace

TwoTensors rotate_quant(const Call& call, const args::RotateQuant& a) {
  check_rotation(call, a);
  const Encoding to = a.dst_dtype ? target_named(call, "dst_dtype", *a.dst_dtype) : kInt8;
  const std::string_view round_mode = a.round_mode.value_or("rint");
  const int64_t scale_alg = a.scale_alg.value_or(0);
  const double dst_type_max = a.dst_type_max.value_or(0);
  if (a.dst_dtype && (to.is_float4() || to.is_float8())) {
    const Microscaling how =
        microscaling_of(call, *a.dst_dtype, round_mode, scale_alg, dst_type_max);
    const auto [y, scales] = mx_quantized(call, clipped(call, rotated(call, a), a.alpha), -1, how);
    return {y, scales.view(at::kFloat8_e8m0fnu)};
  }
  call.check(to == kInt8 || to == kPackedInt4, kOpsType,
             "dst_dtype must be int8, quint4x2, or a float type of 4 or 8 bits, but got ",
             to.name());
  call.check(
      !a.alpha.defined() && round_mode == "rint" && scale_alg == 0 && dst_type_max == 0, kOpsParam,
      "alpha, round_mode, scale_alg and dst_type_max must keep their defaults for ", to.name());
  const auto [y, scales] = quantized_rows(call, rotated(call, a), to, largest(to.quantized_code()));
  return {y, scales};
}

TwoTensors kronecker_quant(const Call& call, const args::KroneckerQuant& a) {
  call.check(a.x.dim() == 3, kOpsParam, "x must be 3-D, but has shape ", a.x.sym_sizes());
  call.check_like(a.kronecker_p1, {a.x.sym_size(1), a.x.sym_size(1)}, a.x.scalar_type());
  call.check_like(a.kronecker_p2, {a.x.sym_size(2), a.x.sym_size(2)}, a.x.scalar_type());
  const double clip_ratio = a.clip_ratio.value_or(1);
  call.check(clip_ratio > 0 && clip_ratio <= 1, kOpsValue,
             "clip_ratio must be above 0 and at most 1, but got ", clip_ratio);
  const Encoding to = a.dst_dtype ? target_named(call, "dst_dtype", *a.dst_dtype) : kPackedInt4;
  const bool float4 = to.is(Code::kE2M1);
  call.check(float4 || to.storage == at::kInt, kOpsType,
             "dst_dtype must be int32 or float4_e2m1fn_x2, but got ", to.name());
  const c10::SymDimVector sizes = packed_sizes(call, a.x.sym_sizes(), float4 ? to : kPackedInt4);
  if (a.dst_type_max.value_or(0) != 0 || (float4 && clip_ratio != 1)) {
    runtime::not_implemented(
        "npu_kronecker_quant with dst_type_max, or with clip_ratio for float4: no open source "
        "defines them");
  }
  const Tensor rows = kronecker_rows(call, a);
  if (float4) {
    const auto [y, scales] = mx_quantized(call, rows, -1, {to});
    return {y.view(at::kFloat4_e2m1fn_x2), scales.view(at::kFloat8_e8m0fnu)};
  }
  const auto top = static_cast<float>(largest(Code::kInt4) * clip_ratio);
  const auto [y, scales] = quantized_rows(call, rows, kPackedInt4, top);
  return {y.view_symint(sizes), scales};
}

}  // namespace foothill::ops::quant_blocks
