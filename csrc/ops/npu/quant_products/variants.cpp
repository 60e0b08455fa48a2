// Quantised products with a step before or after them.
#include "kernels/elementwise/activation.h"
#include "ops/framework/bounds.h"
#include "ops/framework/rows.h"
#include "ops/framework/scaled_matmul.h"
#include "ops/npu/quant_products/channel_matmul.h"
#include "ops/npu/quant_products/operators.h"

namespace foothill::ops::quant_products {
namespace {

void check_ranks(const Call& call, const Argument& x1, const Argument& x2, int64_t rank) {
  call.check(x1.dim() == rank && x2.dim() == rank, kOpsParam, x1.name, " and ", x2.name,
             " must be ", rank, "-D, but have shapes ", x1.sym_sizes(), " and ", x2.sym_sizes());
}

// The int8 codes of x * smooth_scale, and a scale for each row.
Quantized quantized_activation(const Call& call, const args::QuantMatmulDequant& a) {
  const bool per_token = a.quant_mode.value_or("pertoken") == "pertoken";
  const c10::SymInt m = a.x.sym_size(0);
  if (a.smooth_scale.defined()) call.check_shape(a.smooth_scale, {a.x.sym_size(1)});
  if (a.x_scale.defined()) call.check_shape(a.x_scale, {per_token ? m : 1});
  const float top = largest(Code::kInt8);
  if (call.is_meta() || a.x.numel() == 0) return quantized_rows(call, a.x, kInt8, top);

  const Tensor x = a.smooth_scale.defined() ? a.x.to(at::kFloat).mul(a.smooth_scale) : Tensor(a.x);
  if (a.x_scale.defined()) {
    const Tensor scales = a.x_scale.expand({x.size(0)});
    return {encoded_blocks(call, x, scales.unsqueeze(1), {1, x.size(1)}, kInt8), scales};
  }
  const Quantized rows = quantized_rows(call, per_token ? x : x.reshape({1, -1}), kInt8, top);
  return {rows.codes.view(x.sizes()), rows.scales.expand({x.size(0)})};
}

// Whether an optional permutation is `other` instead of `usual`.
bool is_permuted(const Call& call, const Named<at::IntArrayRef>& given, at::IntArrayRef usual,
                 at::IntArrayRef other = {}) {
  if (given.empty() || given.equals(usual)) return false;
  call.check(given.equals(other), kOpsParam, given.name, " must be ", usual,
             other.empty() ? "" : c10::str(" or ", other), ", but got ", at::IntArrayRef(given));
  return true;
}

// A batch of 8-bit floats with two of its axes swapped, and its scales likewise.
ScaledOperand with_axes_swapped(const Call& call, const Argument& x, std::string_view number_name,
                                std::optional<int64_t> number, const Argument& scale, int64_t first,
                                int64_t second) {
  const Encoding encoding = operand_encoding(call, x, number_name, number);
  call.check(encoding.is_float8(), kOpsType, x.name, " must be an 8-bit float, but is ",
             encoding.name());
  const bool microscaled = holds_mx_scales(call, scale, {}, {});
  const int64_t rank = microscaled ? 4 : 1;
  call.check(!scale.defined() || scale.dim() == rank, kOpsParam, scale.name, " must be ", rank,
             "-D");
  return {{x.name, x.transpose(first, second)},
          encoding,
          {scale.name, microscaled ? scale.transpose(first, second) : Tensor(scale)},
          microscaled};
}

// One float32 scale for each 32 values of a row, from both levels.
Tensor merged_levels(const Call& call, const Tensor& outer, const Tensor& inner,
                     const c10::SymInt& blocks) {
  const Tensor powers = unpaired(scale_values(call, inner), -1).slice_symint(1, 0, blocks);
  return powers.mul(spread(outer, 1, kDualLevelBlock / kMxBlock, blocks));
}

}  // namespace

Tensor quant_matmul_gelu(const Call& call, const args::QuantMatmulGelu& a) {
  const std::string_view approximate = a.approximate.value_or("gelu_erf");
  call.check(approximate == "gelu_tanh" || approximate == "gelu_erf", kOpsParam,
             "approximate must be 'gelu_tanh' or 'gelu_erf', but got '", approximate, "'");
  call.check_dtype(a.x2, {a.x1.scalar_type()});
  check_vector(call, a.x2_scale);
  const Encoding encoding = operand_encoding(call, a.x1);
  const Tensor y = channel_matmul(
      call, {a.x1, a.x2, encoding, encoding, at::kFloat, a.x2_scale, a.x1_scale, a.bias});
  if (!call.is_meta()) {
    const auto gelu =
        approximate == "gelu_tanh" ? kernels::Activation::kTanhGelu : kernels::Activation::kErfGelu;
    kernels::activate(gelu, row_shape(y, y.dim() - 1), RowView(y, y.dim() - 1).rows(), write(y),
                      torch_threads());
  }
  const bool brain = a.x2_scale.scalar_type() == at::kBFloat16 ||
                     (a.bias.defined() && a.bias.scalar_type() == at::kBFloat16);
  return y.to(brain ? at::kBFloat16 : at::kHalf);
}

Tensor quant_matmul_reduce_sum(const Call& call, const args::QuantMatmulReduceSum& a) {
  check_ranks(call, a.x1, a.x2, 3);
  call.check_given(a.x1_scale);
  call.check_given(a.x2_scale);
  call.check_shape(a.x2, {a.x1.sym_size(0), a.x1.sym_size(2), a.x2.sym_size(2)});
  call.check_shape(a.x1_scale, a.x1.sym_sizes().slice(0, 2));
  call.check_shape(a.x2_scale, {a.x2.sym_size(2)});
  Tensor y = call.empty(c10::SymDimVector{a.x1.sym_size(1), a.x2.sym_size(2)}, at::kBFloat16);
  if (call.is_meta()) return y;
  const Tensor products = channel_matmul(call, {a.x1, a.x2, kInt8, kInt8, at::kFloat, a.x2_scale});
  return y.copy_(products.mul_(a.x1_scale.unsqueeze(2)).sum(0));
}

Tensor quant_matmul_dequant(const Call& call, const args::QuantMatmulDequant& a) {
  check_ranks(call, a.x, a.quantized_weight, 2);
  call.check_shape(a.quantized_weight, {a.quantized_weight.sym_size(0), a.x.sym_size(1)});
  call.check_shape(a.weight_scale, {a.quantized_weight.sym_size(0)});
  const auto [codes, scales] = quantized_activation(call, a);
  return channel_matmul(call, {.x1 = {"x", codes},
                               .x2 = {"quantized_weight", a.quantized_weight.t()},
                               .x1_encoding = kInt8,
                               .x2_encoding = kInt8,
                               .output = a.x.scalar_type(),
                               .scale = a.weight_scale,
                               .pertoken_scale = {"x_scale", scales}});
}

Tensor add_quant_matmul(const Call& call, const args::AddQuantMatmul& a) {
  check_ranks(call, a.x1, a.x2, 2);
  const ScaledMatmul matmul(call,
                            {a.x1, operand_encoding(call, a.x1, "x1_dtype", a.x1_dtype), a.x1_scale,
                             holds_mx_scales(call, a.x1_scale, "x1_scale_dtype", a.x1_scale_dtype)},
                            {a.x2, operand_encoding(call, a.x2, "x2_dtype", a.x2_dtype), a.x2_scale,
                             holds_mx_scales(call, a.x2_scale, "x2_scale_dtype", a.x2_scale_dtype)},
                            a.group_sizes);
  call.check_shape(a.self, matmul.sizes());
  Tensor y = matmul.product();
  return call.is_meta() ? y : y.add_(a.self);
}

Tensor transpose_quant_batchmatmul(const Call& call, const args::TransposeQuantBatchmatmul& a) {
  check_ranks(call, a.x1, a.x2, 3);
  call.check(!a.bias.defined(), kOpsParam, "bias must be None");
  is_permuted(call, a.perm_x1, {1, 0, 2});
  is_permuted(call, a.perm_y, {1, 0, 2});
  const bool transposed = is_permuted(call, a.perm_x2, {0, 1, 2}, {0, 2, 1});
  call.check(a.x1.sym_size(1) == a.x2.sym_size(0), kOpsParam,
             "x1 and x2 must have one batch, but their shapes are ", a.x1.sym_sizes(), " and ",
             a.x2.sym_sizes());
  const Encoding output = target_named(call, "dtype", a.dtype);
  call.check(
      output.storage == at::kHalf || output.storage == at::kBFloat16 || output.is(Code::kHiFloat8),
      kOpsType, "dtype must be float16, bfloat16 or hifloat8, but got ", output.name());
  const ScaledMatmul matmul(
      call, with_axes_swapped(call, a.x1, "x1_dtype", a.x1_dtype, a.x1_scale, 0, 1),
      with_axes_swapped(call, a.x2, "x2_dtype", a.x2_dtype, a.x2_scale, 1, transposed ? 2 : 1),
      a.group_sizes);
  const int64_t parts = a.batch_split_factor.value_or(1);
  const c10::SymInt batch = a.x2.sym_size(0);
  call.check(parts == 1 || (parts > 1 && parts <= batch && batch % parts == 0), kOpsParam,
             "batch_split_factor must divide the batch, ", batch, ", but got ", parts);

  Tensor y = matmul.product().transpose(0, 1);
  if (parts > 1) y = y.unflatten_symint(1, {parts, batch / parts}).flatten(2).transpose(0, 1);
  return output.code ? encoded(call, y, output)
                     : call.empty(y.sym_sizes(), output.storage).copy_(y);
}

Tensor dual_level_quant_matmul(const Call& call, const args::DualLevelQuantMatmul& a) {
  check_ranks(call, a.x1, a.x2, 2);
  const Encoding float4 = encoding_in(call, a.x1, "the type of x1", kFloat4E2M1Number);
  encoding_in(call, a.x2, "the type of x2", kFloat4E2M1Number);
  const c10::SymInt m = a.x1.sym_size(0);
  const c10::SymInt n = a.x2.sym_size(0);
  const c10::SymInt k = a.x1.sym_size(1) * 2;
  call.check_shape(a.x2, {n, a.x1.sym_size(1)});
  call.check_shape(a.x1_level0_scale, {m, blocks_in(k, kDualLevelBlock)});
  call.check_shape(a.x2_level0_scale, {blocks_in(k, kDualLevelBlock), n});
  call.check_shape(a.x1_level1_scale, mx_scale_sizes({m, k}, 1));
  call.check_shape(a.x2_level1_scale, mx_scale_sizes({n, k}, 1));
  for (const Argument* scale : {&a.x1_level1_scale, &a.x2_level1_scale}) {
    call.check_dtype(*scale, {at::kByte, at::kChar, at::kFloat8_e8m0fnu});
  }
  if (a.bias.defined()) call.check_shape(a.bias, {n});
  const Encoding output = target_named(call, "output_dtype", a.output_dtype);
  call.check(is_kernel_float(output.storage), kOpsType,
             "output_dtype must be float16, bfloat16 or float32, but got ", output.name());
  Tensor y = call.empty(c10::SymDimVector{m, n}, output.storage);
  if (call.is_meta() || y.numel() == 0) return y;

  const c10::SymInt blocks = blocks_in(k, kMxBlock);
  const Tensor left = merged_levels(call, a.x1_level0_scale, a.x1_level1_scale, blocks);
  const Tensor right = merged_levels(call, a.x2_level0_scale.t(), a.x2_level1_scale, blocks);
  const ScaledMatmul matmul(call, {{"x1", a.x1.contiguous()}, float4, {"x1's scales", left}},
                            {{"x2", a.x2.contiguous().t()}, float4, {"x2's scales", right.t()}},
                            {1, 1, kMxBlock});
  const Tensor product = matmul.product();
  return y.copy_(a.bias.defined() ? product.add_(a.bias) : product);
}

}  // namespace foothill::ops::quant_products
