// npu_quant_matmul: which dtypes and scales the card takes, and which product serves them.
#include <algorithm>

#include "chips/rules/quant_matmul.h"
#include "ops/framework/scaled_matmul.h"
#include "ops/npu/quant_products/channel_matmul.h"
#include "ops/npu/quant_products/operators.h"

namespace foothill::ops::quant_products {
namespace {

// Sets of dtypes, in which an absent tensor counts as one.
enum DtypeSet : unsigned {
  kNone = 1,
  kI8 = 2,
  kI32 = 4,
  kI64 = 8,
  kF16 = 16,
  kBF16 = 32,
  kF32 = 64
};

unsigned bit_of(at::ScalarType dtype) {
  constexpr at::ScalarType kOrder[] = {at::ScalarType::Undefined,
                                       at::kChar,
                                       at::kInt,
                                       at::kLong,
                                       at::kHalf,
                                       at::kBFloat16,
                                       at::kFloat};
  return 1U << (std::ranges::find(kOrder, dtype) - std::begin(kOrder));
}

enum class Operands { kInt8, kInt4, kGroupedInt4, kFloat8 };

struct Combination {
  Operands operands;
  unsigned scale;
  unsigned offset;
  unsigned bias;
  unsigned pertoken_scale;
  unsigned output;
};

// From the manual's table. Upstream's tests and Meta checks add int4 with pertoken_scale, and
// float8.
// clang-format off
constexpr unsigned kAnyBias = kNone | kI32 | kF16 | kBF16 | kF32;
constexpr Combination kCombinations[] = {
    {Operands::kInt8,        kI64 | kF32,  kNone,        kNone | kI32,     kNone,        kF16},
    {Operands::kInt8,        kI64 | kF32,  kNone | kF32, kNone | kI32,     kNone,        kI8},
    {Operands::kInt8,        kF32 | kBF16, kNone,        kAnyBias & ~kF16, kNone | kF32, kBF16},
    {Operands::kInt8,        kF32,         kNone,        kAnyBias,         kF32,         kF16},
    {Operands::kInt8,        kF32 | kBF16, kNone,        kNone | kI32,     kNone,        kI32},
    {Operands::kInt4,        kI64 | kF32,  kNone,        kNone | kI32,     kNone,        kF16},
    {Operands::kInt4,        kF32 | kBF16, kNone,        kAnyBias & ~kF16, kF32,         kBF16},
    {Operands::kInt4,        kF32,         kNone,        kAnyBias,         kF32,         kF16},
    {Operands::kGroupedInt4, kF32,         kNone | kF16, kNone,            kF32,         kF16 | kBF16},
    {Operands::kFloat8,      kI64 | kF32,  kNone,        kNone | kF32,     kNone | kF32, kF16 | kBF16 | kF32},
};
// clang-format on

void check_dtypes(const Call& call, const ChannelMatmul& a) {
  const bool float8 = a.x1_encoding.is_float8();
  call.check(float8 == a.x2_encoding.is_float8(), kOpsType,
             "x1 and x2 must both be integers or both 8-bit floats, but are ", a.x1_encoding.name(),
             " and ", a.x2_encoding.name());
  call.check_dtype(a.scale, {at::kLong, at::kFloat, at::kBFloat16, at::kHalf});
  if (a.has_integer_bias() && !a.sums_integers()) call.check_float(a.bias);
  call.check(is_kernel_float(a.output) ||
                 (a.sums_integers() && (a.output == at::kChar || a.output == at::kInt)),
             kOpsType, a.x1_encoding.name(), " operands cannot give ", dtype_name(a.output),
             " output");
  call.check(
      a.output != at::kInt || (!a.offset.defined() && !a.pertoken_scale.defined() &&
                               (!a.bias.defined() || a.has_integer_bias())),
      kOpsType,
      "int32 output is unscaled, so it takes no offset, pertoken_scale or floating-point bias");
  call.require_arithmetic(a.output);
  call.refuse_unless(a.output != at::kInt, chips::rules::kQuantMatmulInt32Output, "int32");
  if (a.bias.defined() && a.bias.scalar_type() == at::kBFloat16) {
    call.refuse_unless(a.output == at::kBFloat16, chips::rules::kQuantMatmulBfloat16Bias,
                       dtype_name(a.output));
  }

  const Operands operands = float8                          ? Operands::kFloat8
                            : a.has_groups()                ? Operands::kGroupedInt4
                            : a.x1_encoding.is(Code::kInt4) ? Operands::kInt4
                                                            : Operands::kInt8;
  const auto in = [](unsigned dtypes, const Tensor& tensor) {
    return (dtypes & (tensor.defined() ? bit_of(tensor.scalar_type()) : kNone)) != 0;
  };
  for (const Combination& row : kCombinations) {
    if (row.operands == operands && (float8 || a.x1_encoding == a.x2_encoding) &&
        in(row.scale, a.scale) && in(row.offset, a.offset) && in(row.bias, a.bias) &&
        in(row.pertoken_scale, a.pertoken_scale) && (row.output & bit_of(a.output)) != 0) {
      return;
    }
  }
  const auto name = [](const Tensor& tensor) {
    return tensor.defined() ? dtype_name(tensor.scalar_type()) : "None";
  };
  // No manual covers the 950.
  for (const chips::Rule* rule :
       {&chips::rules::kQuantMatmulDtypes, &chips::rules::kQuantMatmulDtypesOn950}) {
    call.refuse(*rule, "x1 ", a.x1_encoding.name(), ", x2 ", a.x2_encoding.name(), ", scale ",
                name(a.scale), ", offset ", name(a.offset), ", bias ", name(a.bias),
                " and pertoken_scale ", name(a.pertoken_scale), " with output ",
                dtype_name(a.output));
  }
}

// The rows of x2 that share a scale. A 0 in group_sizes leaves that size to the shapes.
int64_t check_group_sizes(const Call& call, const ChannelMatmul& a, at::IntArrayRef sizes) {
  if (sizes.empty()) return 0;
  call.check(sizes.size() == 3 && std::ranges::min(sizes) >= 0, kOpsParam,
             "group_sizes must be three sizes, none negative, but got ", sizes);
  call.check(sizes[0] <= 1 && sizes[1] <= 1 && (sizes[2] == 0 || a.has_groups()), kOpsParam,
             "group_sizes ", sizes, " need scales for such blocks, but scale has shape ",
             a.scale.sym_sizes());
  return sizes[2];
}

// The card learns from the strides which way round a matrix lies, and reads its scales likewise.
void check_transposed_alike(const Call& call, const ScaledOperand& x) {
  if (!x.scale.defined() || x.scale.dim() < 2 || !call.has_known_sizes()) return;
  const int64_t first = x.microscaled && x.scale.dim() > 2 ? -3 : -2;
  const auto is_single = [](const Tensor& t, int64_t dim) {
    return t.size(dim) == 1 && t.size(dim + 1) == 1;
  };
  const auto is_transposed = [](const Tensor& t, int64_t dim) {
    return t.stride(dim + 1) == t.stride(dim) * t.size(dim);
  };
  call.refuse_unless(is_single(x.codes, -2) || is_single(x.scale, first) ||
                         is_transposed(x.codes, -2) == is_transposed(x.scale, first),
                     chips::rules::kQuantMatmulBlockTransposition, x.codes.name, " with strides ",
                     x.codes.strides(), " and ", x.scale.name, " with ", x.scale.strides());
}

// int8 by int4 with a scale for each group of rows. The card multiplies x1 - 8, which it can split
// into two int4, and leaves it to the offset to put back 8 times the sum of each column.
Tensor multiply_by_grouped_int4(const Call& call, const args::QuantMatmul& a, ScaledOperand x1,
                                const ScaledOperand& x2) {
  x1.scale = {"", Tensor()};
  Tensor y = ScaledMatmul(call, x1, x2, a.group_sizes).product();
  const c10::SymInt m = y.sym_size(-2);
  if (a.offset.defined()) call.check_shape(a.offset, {y.sym_size(-1)});
  if (a.pertoken_scale.defined()) {
    call.check_float(a.pertoken_scale);
    call.check_shape(a.pertoken_scale,
                     a.pertoken_scale.dim() == 2 ? c10::SymDimVector{m, 1} : c10::SymDimVector{m});
  }
  if (call.is_meta()) return y;
  if (a.offset.defined()) {
    x1.codes = {"x1", call.empty({1, a.x1.size(-1)}, at::kChar).fill_(8)};
    y.sub_(ScaledMatmul(call, x1, x2, a.group_sizes).product()).add_(a.offset);
  }
  return a.pertoken_scale.defined() ? y.mul_(a.pertoken_scale.flatten().unsqueeze(1)) : y;
}

Tensor multiply_blocks(const Call& call, const args::QuantMatmul& a, const ScaledOperand& x1,
                       const ScaledOperand& x2, const Encoding& output) {
  const bool integers = is_integer(x1.encoding.quantized_code());
  call.check(integers == is_integer(x2.encoding.quantized_code()), kOpsType,
             "x1 and x2 must both be integers or both floats, but are ", x1.encoding.name(),
             " and ", x2.encoding.name());
  call.check(is_kernel_float(output.storage) || output.is_float8(), kOpsType,
             "these operands and scales cannot give ", output.name(), " output");
  require_encoding(call, output);
  if (a.bias.defined()) call.check_float(a.bias);

  const bool grouped_int4 = x1.encoding == kInt8 && x2.encoding == kPackedInt4;
  call.check(grouped_int4 || !a.offset.defined(), kOpsParam,
             "offset does not go with these operands and scales");
  Tensor y;
  if (grouped_int4) {
    y = multiply_by_grouped_int4(call, a, x1, x2);
  } else {
    const ScaledMatmul matmul(call, x1, x2, a.group_sizes);
    if (x1.scale.defined() && x1.scale.dim() >= 2 && x2.encoding.storage != at::kFloat) {
      check_transposed_alike(call, x1);
      check_transposed_alike(call, x2);
    }
    y = matmul.product();
  }
  check_bias_shape(call, a.bias, y.sym_sizes());
  if (a.y_scale.defined()) {
    const c10::SymInt n = y.sym_size(-1);
    call.check_shape(a.y_scale,
                     a.y_scale.dim() == 2 ? c10::SymDimVector{1, n} : c10::SymDimVector{n});
  }
  if (!call.is_meta()) {
    if (a.y_scale.defined()) y.mul_(scale_values(call, a.y_scale));
    if (a.bias.defined()) y.add_(a.bias);
  }
  return output.is_float8() ? encoded(call, y, output) : y.to(output.storage);
}

}  // namespace

Tensor quant_matmul(const Call& call, const args::QuantMatmul& a) {
  const Encoding output =
      a.output_dtype ? encoding_named(call, "output_dtype", *a.output_dtype) : kInt8;
  call.check(!output.is(Code::kInt4), kOpsType, "output_dtype cannot be int4");
  const ScaledOperand x1{
      a.x1, operand_encoding(call, a.x1, "x1_dtype", a.x1_dtype), a.pertoken_scale,
      holds_mx_scales(call, a.pertoken_scale, "pertoken_scale_dtype", a.pertoken_scale_dtype)};
  const ScaledOperand x2{a.x2, weight_encoding(call, a.x2, "x2_dtype", a.x2_dtype), a.scale,
                         holds_mx_scales(call, a.scale, "scale_dtype", a.scale_dtype)};
  product_batch(call, a.x1, a.x2);
  for (const Argument* x : {&a.x1, &a.x2}) {
    // The columns of an int8 weight have rules of their own.
    if (x == &a.x2 && x->scalar_type() == at::kChar && x->sym_stride(-1) == 1) continue;
    const c10::SymInt last = last_size_in_memory(*x);
    call.refuse_unless(last <= 65535, chips::rules::kQuantMatmulRowLength, last);
  }
  call.check(!a.y_scale.defined() || x2.encoding.is_float4(), kOpsParam,
             "y_scale needs a float4 x2, but that is ", x2.encoding.name());
  if (x1.microscaled || x2.microscaled || x1.encoding.is_float4() || x2.encoding.is_float4() ||
      output.is_float8() || (a.scale.dim() >= 2 && x1.encoding != kPackedInt4)) {
    return multiply_blocks(call, a, x1, x2, output);
  }

  const ChannelMatmul matmul{a.x1,           a.x2,    x1.encoding,      x2.encoding,
                             output.storage, a.scale, a.pertoken_scale, a.bias,
                             a.offset};
  const int64_t group_size = check_group_sizes(call, matmul, a.group_sizes);
  if (a.pertoken_scale.defined()) call.check_float(a.pertoken_scale);
  check_dtypes(call, matmul);
  return channel_matmul(call, matmul, group_size);
}

}  // namespace foothill::ops::quant_products
