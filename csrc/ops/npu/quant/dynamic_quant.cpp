// Quantisation with scales that are measured: for each row, or for each block of a row.
#include <c10/util/accumulate.h>

#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"
#include "ops/npu/quant/target.h"

namespace foothill::ops::quant {
namespace {

Encoding check_dynamic(const Call& call, const args::DynamicQuant& a) {
  call.check(a.input.dim() >= 2, kOpsParam, "input must have at least 2 dimensions, but has ",
             a.input.dim());
  const Encoding to = a.dst_type ? target_named(call, "dst_type", *a.dst_type) : kInt8;
  call.check(to.is(Code::kInt8) || to.is(Code::kInt4) || to.is_float8(), kOpsType,
             "dst_type must be int8, quint4x2 or an 8-bit float, but got ", to.name());
  const std::string_view mode = a.quant_mode;
  call.check(mode == "pertoken" || mode == "perchannel" || mode == "pertensor", kOpsValue,
             "quant_mode must be 'pertoken', 'perchannel' or 'pertensor', but got '", mode, "'");
  const float most = largest(to.quantized_code());
  call.check(a.dst_type_max >= 0 && a.dst_type_max <= most, kOpsValue,
             "dst_type_max must be from 0 to ", most, ", but got ", a.dst_type_max);

  c10::SymDimVector smooth_sizes{a.input.sym_size(-1)};
  if (a.group_index.defined()) {
    call.check(a.smooth_scales.defined(), kOpsParam, "group_index needs smooth_scales");
    call.check(a.group_index.dim() == 1, kOpsParam, "group_index must be 1-D, but has shape ",
               a.group_index.sym_sizes());
    smooth_sizes.insert(smooth_sizes.begin(), a.group_index.sym_size(0));
  } else if (mode == "perchannel" && a.smooth_scales.defined() && a.smooth_scales.dim() == 2) {
    smooth_sizes = {a.input.sym_size(-2), 1};
  }
  if (a.smooth_scales.defined()) call.check_shape(a.smooth_scales, smooth_sizes);
  return to;
}

// The row at which each group ends.
Indices read_group_ends(const Call& call, const args::DynamicQuant& a) {
  if (!a.group_index.defined()) return {};
  Indices ends = read_indices(a.group_index);
  int64_t begin = 0;
  for (const int64_t end : ends) {
    call.check(end >= begin, kOpsValue, "group_index must not fall, but goes from ", begin, " to ",
               end);
    begin = end;
  }
  const int64_t rows = c10::multiply_integers(a.input.sizes().begin(), a.input.sizes().end() - 1);
  call.check(begin == rows, kOpsValue, "group_index must end at the number of rows (", rows,
             "), but ends at ", begin);
  return ends;
}

// The input times its smoothing, for the cases that the kernel does not fuse.
Tensor smoothed(const args::DynamicQuant& a, const Indices& group_ends) {
  if (!a.smooth_scales.defined()) return a.input;
  Tensor z = a.input.to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  if (!a.group_index.defined()) return z.mul_(a.smooth_scales);
  const Tensor rows = z.view({-1, z.size(-1)});
  for (int64_t group = 0; group < std::ssize(group_ends); ++group) {
    rows.slice(0, group == 0 ? 0 : group_ends[group - 1], group_ends[group])
        .mul_(a.smooth_scales[group]);
  }
  return z;
}

// Quantises the rows of x into the columns of y. A code takes a byte until it has been transposed.
void quantize_transposed(const Call& call, const Tensor& x, const kernels::DynamicQuantization& job,
                         const Encoding& to, const Tensor& y) {
  const Tensor bytes = call.empty(x.sizes(), at::kChar);
  const bool int4 = to.is(Code::kInt4);
  kernels::quantize_rows(read(x), job, write_codes(bytes, int4 ? kInt8 : to), torch_threads());
  if (int4) {
    const Tensor values = bytes.mT().to(at::kHalf).contiguous();
    kernels::encode(read(values), write_codes(y, to), values.numel(), torch_threads());
  } else {
    y.view(at::kChar).copy_(bytes.mT());
  }
}

ThreeTensors quantize_dynamically(const Call& call, const args::DynamicQuant& a, bool symmetric) {
  const Encoding to = check_dynamic(call, a);
  const bool per_channel = a.quant_mode == "perchannel";
  c10::SymDimVector sizes(a.input.sym_sizes().begin(), a.input.sym_sizes().end());
  sizes.erase(sizes.end() - (per_channel ? 2 : 1));
  if (a.quant_mode == "pertensor") sizes = {1};
  const Tensor y = call.empty(packed_sizes(call, a.input.sym_sizes(), to), to.storage);
  const Tensor scale = call.empty(sizes, at::kFloat);
  const Tensor offset = symmetric ? Tensor() : call.empty(sizes, at::kFloat);
  if (call.is_meta()) return {y, scale, offset};
  const Indices group_ends = read_group_ends(call, a);
  if (y.numel() == 0) return {y, scale.zero_(), symmetric ? offset : offset.zero_()};

  const bool fused = a.quant_mode == "pertoken" && !a.group_index.defined();
  const Tensor z = fused ? Tensor(a.input) : smoothed(a, group_ends);
  const Tensor x = (per_channel ? z.mT() : z).contiguous();
  const std::vector<float> smooth =
      fused ? floats_of(a.smooth_scales, x.size(-1)) : std::vector<float>();
  const Code code = to.quantized_code();
  const float top = a.dst_type_max == 0 ? largest(code) : static_cast<float>(a.dst_type_max);
  const kernels::DynamicQuantization job{
      .rows = scale.numel(),
      .columns = x.numel() / scale.numel(),
      .smooth = data_or_null(smooth),
      .bottom = a.dst_type_max == 0 ? lowest(code) : -top,
      .top = top,
      .scale = scale.mutable_data_ptr<float>(),
      .offset = symmetric ? nullptr : offset.mutable_data_ptr<float>()};
  per_channel ? quantize_transposed(call, x, job, to, y)
              : kernels::quantize_rows(read(x), job, write_codes(y, to), torch_threads());
  return {y, scale, offset};
}

Encoding check_microscaling(const Call& call, const args::DynamicMxQuant& a) {
  call.check(a.axis >= -a.input.dim() && a.axis < a.input.dim(), kOpsParam, "axis ", a.axis,
             " is out of range for an input of shape ", a.input.sym_sizes());
  call.check(a.block_size > 0 && a.block_size <= 1024 && a.block_size % 32 == 0, kOpsParam,
             "block_size must be a multiple of 32 up to 1024, but got ", a.block_size);
  const Encoding to = encoding_named(call, "dst_type", a.dst_type);
  call.check(to.is_float4() || to.is(Code::kE4M3) || to.is(Code::kE5M2), kOpsParam,
             "dst_type must be a float4 type, float8_e4m3fn or float8_e5m2, but got ", to.name());
  require_encoding(call, to);
  const int64_t algorithm = a.scale_alg.value_or(0);
  call.check(algorithm >= 0 && algorithm <= 2, kOpsParam, "scale_alg must be 0, 1 or 2, but got ",
             algorithm);
  call.check(a.round_mode == "rint" || a.round_mode == "round" || a.round_mode == "floor",
             kOpsParam, "round_mode must be 'rint', 'round' or 'floor', but got '", a.round_mode,
             "'");
  if (algorithm == 2 || a.round_mode != "rint") {
    runtime::not_implemented(
        "npu_dynamic_mx_quant with scale_alg 2 or a round_mode other than 'rint': their arithmetic "
        "is not published");
  }
  return to;
}

}  // namespace

TwoTensors dynamic_quant(const Call& call, const args::DynamicQuant& a) {
  const auto [y, scale, offset] = quantize_dynamically(call, a, /*symmetric=*/true);
  return {y, scale};
}

ThreeTensors dynamic_quant_asymmetric(const Call& call, const args::DynamicQuant& a) {
  return quantize_dynamically(call, a, /*symmetric=*/false);
}

TwoTensors dynamic_mx_quant(const Call& call, const args::DynamicMxQuant& a) {
  const Encoding to = check_microscaling(call, a);
  const int64_t axis = at::maybe_wrap_dim(a.axis, a.input.dim());
  c10::SymDimVector sizes(a.input.sym_sizes().begin(), a.input.sym_sizes().end());
  sizes[axis] = (sizes[axis] + (2 * a.block_size - 1)) / (2 * a.block_size);
  sizes.push_back(2);
  const Tensor y = call.empty(packed_sizes(call, a.input.sym_sizes(), to),
                              to.is_float4() ? at::kByte : to.storage);
  const Tensor mxscale = call.empty(sizes, at::kByte);
  if (call.is_meta() || y.numel() == 0) return {y, mxscale};

  const Tensor rows =
      a.input.movedim(axis, -1).to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  const Tensor exponents = call.empty(mxscale.movedim(axis, -2).sizes(), at::kByte);
  kernels::scale_blocks({.values = rows.mutable_data_ptr<float>(),
                         .rows = rows.numel() / rows.size(-1),
                         .columns = rows.size(-1),
                         .block = a.block_size,
                         .code = to.quantized_code(),
                         .never_saturate = a.scale_alg == 1,
                         .exponents = exponents.mutable_data_ptr<uint8_t>()},
                        torch_threads());
  const Tensor scaled = rows.movedim(-1, axis).contiguous();
  kernels::encode(read(scaled), write_codes(y, to), scaled.numel(), torch_threads());
  return {y, mxscale.copy_(exponents.movedim(-2, axis))};
}

}  // namespace foothill::ops::quant
