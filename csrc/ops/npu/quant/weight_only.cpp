// npu_weight_quant_batchmatmul, and the packing of its int4 weights.
#include <ATen/ops/aminmax.h>

#include "kernels/quantize/quantize.h"
#include "ops/framework/define.h"
#include "ops/npu/quant/weights.h"

namespace foothill::ops::quant {
namespace {

void check_per_column(const Call& call, std::string_view name, const Tensor& tensor,
                      const c10::SymInt& n, bool may_be_single) {
  const bool is_row = tensor.dim() == 1 || (tensor.dim() == 2 && tensor.sym_size(0) == 1);
  call.check(is_row && (tensor.sym_numel() == n || (may_be_single && tensor.sym_numel() == 1)),
             kOpsParam, name, " must have shape ", may_be_single ? "[1], " : "", "[", n,
             "] or [1, ", n, "], but has ", tensor.sym_sizes());
}

void check_antiquant(const Call& call, const Tensor& x, const Tensor& weight, const c10::SymInt& n,
                     const Tensor& scale, const Tensor& offset, int64_t group_size) {
  const c10::SymInt k = x.sym_size(1);
  call.check(group_size >= 0, kOpsValue, "antiquant_group_size must not be negative, but got ",
             group_size);
  if (group_size == 0) {
    check_per_column(call, "antiquant_scale", scale, n, true);
  } else {
    call.refuse_unless(group_size % 32 == 0 && k > group_size, kPtaAcl,
                       "antiquant_group_size must be a multiple of 32 below K (", k, "), but got ",
                       group_size);
    const c10::SymInt groups = (k - 1) / group_size + 1;
    call.check(scale.dim() == 2 && scale.sym_size(0) == groups && scale.sym_size(1) == n, kOpsParam,
               "antiquant_scale must have shape [", groups, ", ", n, "], but has ",
               scale.sym_sizes());
  }
  const bool packed = scale.scalar_type() == at::kLong;
  if (packed) {
    call.refuse_unless(x.scalar_type() == at::kHalf && weight.scalar_type() == at::kChar &&
                           weight.sym_stride(0) == 1 && group_size == 0 && scale.sym_numel() == n &&
                           x.sym_size(0) <= 96 && k % 64 == 0 && n % 64 == 0,
                       kPtaAcl,
                       "an int64 antiquant_scale needs float16 x of at most 96 rows, a "
                       "transposed int8 weight, a scale per channel, and K and N multiples of 64");
  } else {
    check_float(call, "antiquant_scale", scale);
    refuse_other_dtypes(call, "antiquant_scale", scale.scalar_type(), {x.scalar_type()});
  }
  if (!offset.defined()) return;
  call.check_dtype("antiquant_offset", offset, {at::kHalf, at::kBFloat16, at::kFloat, at::kInt});
  refuse_other_dtypes(call, "antiquant_offset", offset.scalar_type(),
                      {packed ? at::kInt : x.scalar_type()});
  call.check(offset.sym_sizes() == scale.sym_sizes(), kOpsParam,
             "antiquant_offset must have the shape of antiquant_scale, ", scale.sym_sizes(),
             ", but has ", offset.sym_sizes());
}

void check_output_stage(const Call& call, const Tensor& x, const c10::SymInt& n, const Tensor& bias,
                        const Tensor& scale, const Tensor& offset) {
  if (bias.defined()) {
    check_float(call, "bias", bias);
    refuse_other_dtypes(call, "bias", bias.scalar_type(),
                        {x.scalar_type() == at::kHalf ? at::kHalf : at::kFloat});
    check_per_column(call, "bias", bias, n, false);
  }
  if (!scale.defined())
    return call.check(!offset.defined(), kOpsParam, "quant_offset needs quant_scale");
  call.require(chips::kFullQuantisation);
  call.check_dtype("quant_scale", scale, {at::kFloat, at::kLong});
  check_per_column(call, "quant_scale", scale, n, true);
  if (!offset.defined()) return;
  call.check_dtype("quant_offset", offset, {at::kFloat});
  call.check(offset.sym_sizes() == scale.sym_sizes(), kOpsParam,
             "quant_offset must have the shape of quant_scale, ", scale.sym_sizes(), ", but has ",
             offset.sym_sizes());
}

// A scale or offset with a whole row of floats for each group. `spare` holds any converted copy.
kernels::Input rows_of(const Tensor& tensor, int64_t n, std::vector<float>& spare) {
  if (!tensor.defined() || (is_kernel_float(tensor.scalar_type()) && tensor.numel() >= n))
    return read(tensor);
  spare = floats_of(tensor, n);
  return {spare.data()};
}

// x @ ((weight + antiquant_offset) * antiquant_scale) + bias, requantised if quant_scale is given.
Tensor weight_quant_batchmatmul(const Tensor& x, const Tensor& weight,
                                const Tensor& antiquant_scale,
                                const OptionalTensor& antiquant_offset,
                                const OptionalTensor& quant_scale,
                                const OptionalTensor& quant_offset, const OptionalTensor& bias,
                                int64_t group_size, int64_t inner_precise,
                                OptionalInt weight_dtype) {
  const Call call("npu_weight_quant_batchmatmul", {{"x", x},
                                                   {"weight", weight},
                                                   {"antiquant_scale", antiquant_scale},
                                                   {"antiquant_offset", antiquant_offset},
                                                   {"quant_scale", quant_scale},
                                                   {"quant_offset", quant_offset},
                                                   {"bias", bias}});
  call.require(chips::kQuantisation);
  call.choose(Kernels::kAclnnOnlyFormatAware);
  check_float(call, "x", x);
  refuse_other_dtypes(call, "x", x.scalar_type(), {at::kHalf, at::kBFloat16});
  call.check(x.dim() == 2 && weight.dim() == 2, kOpsParam,
             "x and weight must be 2-D, but have shapes ", x.sym_sizes(), " and ",
             weight.sym_sizes());
  call.check(inner_precise == 0 || inner_precise == 1, kOpsValue,
             "inner_precise must be 0 or 1, but got ", inner_precise);
  const Format format = operand_format(call, "weight", weight, "weight_dtype", weight_dtype);
  const Weights weights(call, "weight", weight, format, x.sym_size(1));
  call.refuse_unless(x.sym_size(0) > 0, kPtaAcl, "x must not be empty");
  refuse_beyond_16_bits(call, "K", x.sym_size(1));
  refuse_beyond_16_bits(call, "N", weights.n());
  const Tensor scale = antiquant_scale.contiguous();
  const Tensor offset = dense(antiquant_offset);
  const Tensor biases = dense(bias);
  const Tensor requantise = dense(quant_scale);
  check_antiquant(call, x, weight, weights.n(), scale, offset, group_size);
  check_output_stage(call, x, weights.n(), biases, requantise, dense(quant_offset));
  const c10::SymDimVector sizes{x.sym_size(0), weights.n()};
  Tensor y = call.empty(sizes, requantise.defined() ? at::kChar : x.scalar_type());
  if (y.is_meta() || y.numel() == 0) return y;

  const int64_t n = y.size(1);
  const Tensor product = requantise.defined() ? call.empty(sizes, at::kFloat) : y;
  const auto packed = weights.packed(Weights::Use::kWeightOnly);
  std::vector<float> spare_scale;
  std::vector<float> spare_offset;
  kernels::weight_only_matmul(
      {.m = x.size(0),
       .k = x.size(1),
       .n = n,
       .x = {read(x), x.stride(0), x.stride(1)},
       .packed_weight = packed->matrix(0),
       .code = format.code.value_or(Code{}),
       .group_size = group_size == 0 ? x.size(1) : std::min(group_size, x.size(1)),
       .scale = rows_of(scale, n, spare_scale),
       .offset = rows_of(offset, n, spare_offset),
       .bias = read(biases),
       .output = write(product)},
      torch_threads());
  if (!requantise.defined()) return y;
  const std::vector<float> scales = floats_of(requantise, n);
  const std::vector<float> offsets = offsets_of(requantise, quant_offset, n);
  kernels::quantize(read(product), {scales.data(), data_or_null(offsets), n},
                    kernels::Scaling::kMultiply, write_codes(y, format_of(at::kChar)), y.numel(),
                    torch_threads());
  return y;
}

// inner_k_tiles would only arrange the weight for a card's speed.
Tensor convert_weight_to_int4pack(const Tensor& weight, int64_t /*inner_k_tiles*/) {
  const Call call("npu_convert_weight_to_int4pack", {{"weight", weight}});
  call.require(chips::kFullQuantisation);
  call.choose(Kernels::kAclnnOnlyFormatAware);
  call.check_dtype("weight", weight, {at::kInt});
  call.check(weight.dim() == 2 || weight.dim() == 3, kOpsParam,
             "weight must be 2-D or 3-D, but has shape ", weight.sym_sizes());
  Tensor packed = call.empty(packed_sizes(call, weight.sym_sizes(), kPackedInt4), at::kInt);
  if (packed.is_meta() || packed.numel() == 0) return packed;

  const auto [least, most] = at::aminmax(weight);
  call.check(least.item<int>() >= -8 && most.item<int>() <= 7, kOpsValue,
             "weight must hold values from -8 to 7, but ranges from ", least.item<int>(), " to ",
             most.item<int>());
  const Tensor values = weight.to(at::kBFloat16).contiguous();
  kernels::encode(read(values), write_codes(packed, kPackedInt4), values.numel(), torch_threads());
  return packed;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_for_inference<weight_quant_batchmatmul>(
      m,
      "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale, "
      "Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None, "
      "Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0, int? weight_dtype=None) "
      "-> Tensor");
  define_for_inference<convert_weight_to_int4pack>(
      m, "npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor");
}

}  // namespace foothill::ops::quant
