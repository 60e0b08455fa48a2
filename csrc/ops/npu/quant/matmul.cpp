// npu_quant_matmul: a batched product of two quantised operands, and its dequantisation.
#include <ATen/ExpandUtils.h>

#include <algorithm>

#include "chips/rules/quant_matmul.h"
#include "kernels/qgemm/matmul.h"
#include "kernels/quantize/packed_scale.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/quantized_weight.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"

namespace foothill::ops::quant {
namespace {

// The arguments, and what their dtypes and numbers come to.
struct Matmul : args::QuantMatmul {
  Encoding x1_encoding;
  Encoding x2_encoding;
  at::ScalarType output;

  bool has_groups() const { return x2_encoding.is(Code::kInt4) && scale.dim() == 2; }
  bool sums_integers() const { return !x1_encoding.is_float8() && !has_groups(); }
  bool has_integer_bias() const { return bias.defined() && bias.scalar_type() == at::kInt; }
};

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

void check_dtypes(const Call& call, const Matmul& a) {
  const bool float8 = a.x1_encoding.is_float8();
  if (a.x1_encoding.is_float4() || a.x2_encoding.is_float4() ||
      (a.x1_encoding == kInt8 && a.x2_encoding == kPackedInt4)) {
    runtime::not_implemented(
        c10::str(call.op(), " of ", a.x1_encoding.name(), " by ", a.x2_encoding.name()));
  }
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

c10::SymDimVector infer_sizes(const Call& call, const Matmul& a, const c10::SymInt& n) {
  const auto batch_of = [](const Tensor& x) { return x.sym_sizes().slice(0, x.dim() - 2); };
  for (int64_t axis = -3; axis >= -std::min(a.x1.dim(), a.x2.dim()); --axis) {
    call.check(a.x1.sym_size(axis) == a.x2.sym_size(axis) || a.x1.sym_size(axis) == 1 ||
                   a.x2.sym_size(axis) == 1,
               kOpsParam, "the batches of x1 and x2, ", batch_of(a.x1), " and ", batch_of(a.x2),
               ", do not broadcast");
  }
  c10::SymDimVector sizes = at::infer_size_symdimvector(batch_of(a.x1), batch_of(a.x2));
  const c10::SymInt m = a.x1.sym_size(-2);
  const auto check_shape = [&](const Argument& tensor,
                               std::initializer_list<c10::SymDimVector> shapes) {
    const auto fits = [&](const c10::SymDimVector& shape) {
      return tensor.sym_sizes().equals(shape);
    };
    if (!tensor.defined() || std::ranges::any_of(shapes, fits)) return;
    call.fail(kOpsParam, tensor.name, " must have shape ", c10::SymIntArrayRef(*shapes.begin()),
              ", but has ", tensor.sym_sizes());
  };
  if (a.has_groups()) {
    const c10::SymInt groups = a.scale.sym_size(0);
    check_shape(a.scale, {{groups.max(1), n}});
    check_shape(a.offset, {{groups, n}});
    check_shape(a.pertoken_scale, {{m}, {m, 1}});
  } else {
    check_shape(a.scale, {{n}, {1}});
    check_shape(a.offset, {{n}, {1}});
    // 8-bit floats may have one scale for all of x1.
    check_shape(a.pertoken_scale, {{m}, {a.x1_encoding.is_float8() ? c10::SymInt(1) : m}});
  }
  const bool batched_bias = sizes.size() == 1 && a.bias.defined() && a.bias.dim() == 3;
  check_shape(a.bias, {batched_bias ? c10::SymDimVector{sizes[0], 1, n} : c10::SymDimVector{n}});
  sizes.append({m, n});
  return sizes;
}

// The rows of x2 that share a scale. A 0 in group_sizes leaves that size to the shapes.
int64_t check_group_sizes(const Call& call, const Matmul& a) {
  const at::IntArrayRef sizes = a.group_sizes;
  if (sizes.empty()) return 0;
  call.check(sizes.size() == 3 && std::ranges::min(sizes) >= 0, kOpsParam,
             "group_sizes must be three sizes, none negative, but got ", sizes);
  if (sizes[0] > 1 || sizes[1] > 1 || (sizes[2] > 0 && !a.has_groups())) {
    runtime::not_implemented(
        "npu_quant_matmul with scales for blocks, except for groups of int4 rows");
  }
  return sizes[2];
}

// Calls body(batch, x1's matrix, x2's matrix, threads) for each matrix of the result.
template <class Body>
void for_each_matrix(const Matmul& a, const Tensor& y, const Body& body) {
  const auto index_in = [&](const Tensor& x, int64_t batch) {
    int64_t index = 0;
    for (int64_t axis = -3, step = 1; axis >= -x.dim(); step *= x.size(axis--)) {
      index += batch % y.size(axis) % x.size(axis) * step;
      batch /= y.size(axis);
    }
    return index;
  };
  const kernels::Threads threads = torch_threads();
  const int64_t batches = y.numel() / (y.size(-2) * y.size(-1));
  const bool across = batches >= 4 * threads.count();
  const int64_t grain = (1 << 18) / (y.numel() / batches * (a.x1.size(-1) + 1));
  (across ? threads : kernels::Threads()).split(batches, grain, [&](int64_t begin, int64_t end) {
    for (int64_t batch = begin; batch < end; ++batch) {
      body(batch, index_in(a.x1, batch), index_in(a.x2, batch),
           across ? kernels::Threads() : threads);
    }
  });
}

struct OutputStage {
  std::vector<float> scale;
  std::vector<float> row_scale;
  std::vector<float> addend;  // [n], or [batch, n].
};

OutputStage output_stage(const Matmul& a, int64_t m, int64_t n) {
  OutputStage stage{floats_of(a.scale, n), floats_of(a.pertoken_scale, m), {}};
  if (a.has_groups()) return {stage.scale, stage.row_scale, floats_of(a.bias, n)};
  std::vector<float> offset =
      a.output == at::kChar ? offsets_of(a.scale, a.offset, n) : floats_of(a.offset, n);
  // The card packs such a scale first, which truncates it and rounds the offset.
  if (a.scale.scalar_type() == at::kFloat && !a.pertoken_scale.defined() &&
      (a.output == at::kChar || a.output == at::kHalf || a.x1_encoding.is_float8())) {
    for (float& value : stage.scale) value = kernels::scale_of(kernels::pack_scale(value));
    for (float& value : offset) value = kernels::offset_of(kernels::pack_scale(1, value));
  }
  if (!a.has_integer_bias()) stage.addend = floats_of(a.bias, n);
  if (stage.addend.empty()) return {stage.scale, stage.row_scale, offset};
  for (size_t i = 0; i < stage.addend.size() && !offset.empty(); ++i)
    stage.addend[i] += offset[i % n];
  return stage;
}

// x1 as float32, each row times its scale if there is one.
Tensor decoded_rows(const Call& call, const Matmul& a, const std::vector<float>& row_scale) {
  const Tensor codes = a.x1.contiguous();
  Tensor values = call.empty(unpacked_sizes(call, codes, a.x1_encoding), at::kFloat);
  if (values.numel() == 0) return values;
  kernels::dequantize(read_codes(codes, a.x1_encoding),
                      {data_or_null(row_scale), nullptr, values.size(-2), values.size(-1)},
                      write(values), values.numel(), torch_threads());
  return values;
}

void multiply_integers(const Call& call, const Matmul& a, const QuantizedWeight& weight,
                       const Tensor& y) {
  const Tensor x1 =
      a.x1_encoding.is(Code::kInt8) ? a.x1.contiguous() : decoded_rows(call, a, {}).to(at::kChar);
  const auto packed = weight.packed(QuantizedWeight::Use::kInteger);
  const int64_t k = x1.size(-1);
  const int64_t n = y.size(-1);
  OutputStage stage = output_stage(a, y.size(-2), n);
  const int64_t bias_step = a.bias.defined() && a.bias.dim() == 3 ? n : 0;
  // With one weight and one bias, the batches are just more rows.
  const bool folded = a.x2.dim() == 2 && bias_step == 0;
  const int64_t m = folded ? y.numel() / n : y.size(-2);
  for (int64_t row = y.size(-2); row < m && !stage.row_scale.empty(); ++row) {
    stage.row_scale.push_back(stage.row_scale[row - y.size(-2)]);
  }
  const Tensor bias = a.has_integer_bias() ? a.bias.contiguous() : Tensor();
  const bool floats = is_kernel_float(a.output);
  const kernels::Output output = floats ? write(y) : kernels::Output();
  const kernels::CodeOutput integers =
      floats ? kernels::CodeOutput() : write_codes(y, encoding_of(a.output));
  const auto multiply = [&](int64_t batch, int64_t left, int64_t right,
                            const kernels::Threads& threads) {
    kernels::int8_matmul(
        {.m = m,
         .k = k,
         .n = n,
         .a = x1.const_data_ptr<int8_t>() + left * m * k,
         .packed_b = packed->matrix(right),
         .bias = bias.defined() ? bias.const_data_ptr<int32_t>() + batch * bias_step : nullptr,
         .scale = stage.scale.data(),
         .row_scale = data_or_null(stage.row_scale),
         .addend = stage.addend.empty() ? nullptr : &stage.addend[batch * n % stage.addend.size()],
         .output = floats ? output + batch * m * n : output,
         .integer_output = floats ? integers : integers + batch * m * n},
        threads);
  };
  folded ? multiply(0, 0, 0, torch_threads()) : for_each_matrix(a, y, multiply);
}

void multiply_floats(const Call& call, const Matmul& a, const QuantizedWeight& weight,
                     int64_t group_size, const Tensor& y) {
  const int64_t m = y.size(-2);
  const int64_t n = y.size(-1);
  const OutputStage stage = output_stage(a, m, n);
  const Tensor x1 = decoded_rows(call, a, stage.row_scale);
  const int64_t k = x1.size(-1);
  const int64_t groups = a.has_groups() ? a.scale.size(0) : 1;
  group_size = group_size == 0 ? kernels::divide_up(k, groups) : std::min(group_size, k);
  call.check(k == 0 || kernels::divide_up(k, group_size) == groups, kOpsParam, "scale has ", groups,
             " rows, which does not suit k = ", k, " in groups of ", group_size);
  const auto packed = weight.packed(QuantizedWeight::Use::kWeightOnly);
  const Tensor offset = a.has_groups() ? dense(a.offset) : Tensor();
  const kernels::Output output = write(y);
  for_each_matrix(
      a, y, [&](int64_t batch, int64_t left, int64_t right, const kernels::Threads& threads) {
        kernels::weight_only_matmul(
            {.m = m,
             .k = k,
             .n = n,
             .x = {read(x1) + left * m * k, k},
             .packed_weight = packed->matrix(right),
             .code = a.x2_encoding.quantized_code(),
             .group_size = group_size,
             .scale = {stage.scale.data()},
             .offset = read(offset),
             .bias = {stage.addend.empty() ? nullptr
                                           : &stage.addend[batch * n % stage.addend.size()]},
             .output = output + batch * m * n},
            threads);
      });
}

Matmul read_matmul(const Call& call, const args::QuantMatmul& a) {
  const Encoding output =
      a.output_dtype ? encoding_named(call, "output_dtype", *a.output_dtype) : kInt8;
  call.check(!output.is(Code::kInt4), kOpsType, "output_dtype cannot be int4");
  return {a, operand_encoding(call, a.x1, "x1_dtype", a.x1_dtype),
          operand_encoding(call, a.x2, "x2_dtype", a.x2_dtype), output.storage};
}

}  // namespace

Tensor quant_matmul(const Call& call, const args::QuantMatmul& arguments) {
  const Matmul a = read_matmul(call, arguments);
  for (const Argument* x : {&a.x1, &a.x2}) {
    call.check(x->dim() >= 2, kOpsParam, x->name, " must have at least 2 dimensions, but has ",
               x->dim());
    // The columns of an int8 weight have rules of their own.
    if (x == &a.x2 && x->scalar_type() == at::kChar && x->sym_stride(-1) == 1) continue;
    const c10::SymInt last = last_size_in_memory(*x);
    call.refuse_unless(last <= 65535, chips::rules::kQuantMatmulRowLength, last);
  }
  const int64_t group_size = check_group_sizes(call, a);
  check_dtypes(call, a);
  const QuantizedWeight weight(call, a.x2, a.x2_encoding,
                               a.x1.sym_size(-1) * a.x1_encoding.values_per_element());
  Tensor y = call.empty(infer_sizes(call, a, weight.n()), a.output);
  if (call.is_meta() || y.numel() == 0) return y;
  a.sums_integers() ? multiply_integers(call, a, weight, y)
                    : multiply_floats(call, a, weight, group_size, y);
  return y;
}

}  // namespace foothill::ops::quant
