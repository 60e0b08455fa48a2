#include "ops/framework/experts/product.h"

#include <algorithm>

#include "kernels/qgemm/matmul.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/packed_weight.h"
#include "ops/framework/scales.h"

namespace foothill::ops {
namespace {

constexpr int64_t kMxPair = 2 * kMxBlock;

bool holds_codes(const ScaledOperand& operand) {
  return operand.encoding.code.has_value();
}

bool holds_integers(const ScaledOperand& operand) {
  return operand.encoding.is(Code::kInt8) || operand.encoding.is(Code::kInt4);
}

void replace(Argument& argument, const Tensor& value) {
  argument = {argument.name, value};
}

// A scale for each row or column may also come as a matrix.
Product with_vector_scales(Product p) {
  const auto flatten = [](ScaledOperand& operand, int64_t k_axis, const c10::SymInt& size) {
    Argument& scale = operand.scale;
    if (!scale.defined() || operand.microscaled || scale.dim() != 2) return;
    const bool fits = scale.sym_numel() == 1 || scale.sym_numel() == size;
    if (scale.sym_size(k_axis) == 1 && fits) replace(scale, scale.flatten());
  };
  const c10::SymInt columns = p.weight.codes.sym_size(1);
  flatten(p.x, 1, p.x.codes.sym_size(0));
  flatten(p.weight, 0, columns);
  flatten(p.weight, 0, columns * p.weight.encoding.values_per_element());
  return p;
}

bool multiplies_x_less_eight(const Product& p) {
  return holds_codes(p.x) && (p.assist.defined() || p.offset.defined());
}

bool sums_in_int32(const Product& p) {
  const auto is_vector = [](const ScaledOperand& operand) {
    return !operand.scale.defined() || (operand.scale.dim() == 1 && !operand.microscaled);
  };
  return holds_integers(p.x) && holds_integers(p.weight) && is_vector(p.x) && is_vector(p.weight) &&
         !multiplies_x_less_eight(p);
}

QuantizedWeight quantized_weight(const Call& call, const Product& p) {
  return {call, p.weight.codes, p.weight.encoding,
          p.x.codes.sym_size(1) * p.x.encoding.values_per_element()};
}

void check_offset(const Call& call, const Product& p, const c10::SymInt& n) {
  if (multiplies_x_less_eight(p)) {
    call.check(p.x.encoding.is(Code::kInt8) && p.weight.encoding.is(Code::kInt4), kOpsType,
               p.assist.defined() ? p.assist.name : p.offset.name, " must be None unless ",
               p.x.codes.name, " is int8 and ", p.weight.codes.name, " int4");
    call.check(!p.x.microscaled && (!p.x.scale.defined() || p.x.scale.dim() == 1), kOpsParam,
               p.x.scale.name, " must have one value for each row");
    if (p.assist.defined()) call.check_like(p.assist, {n}, at::kFloat);
  }
  if (!p.offset.defined()) return;
  call.check_float(p.offset);
  call.check_given(p.weight.scale);
  call.check(p.offset.sym_numel() == p.weight.scale.sym_numel() && !p.weight.microscaled, kOpsParam,
             p.offset.name, " must have the shape of ", p.weight.scale.name, ", ",
             p.weight.scale.sym_sizes(), ", but has ", p.offset.sym_sizes());
}

void multiply_integers(const Call& call, const Product& p, const Tensor& y) {
  const int64_t n = y.size(1);
  const Tensor x = p.x.encoding.is(Code::kInt8)
                       ? p.x.codes.view(at::kChar).contiguous()
                       : decoded(call, p.x.codes, p.x.encoding).to(at::kChar);
  const bool integer_bias = p.bias.defined() && p.bias.scalar_type() == at::kInt;
  const Tensor bias = integer_bias ? p.bias.contiguous() : Tensor();
  const Tensor float_bias = integer_bias ? Tensor() : Tensor(p.bias);
  const bool scaled = p.weight.scale.defined();
  const std::vector<float> scale = scaled ? floats_of(p.weight.scale, n) : std::vector<float>(n, 1);
  const std::vector<float> row_scale = floats_of(p.x.scale, y.size(0));
  const std::vector<float> addend = y.scalar_type() == at::kChar && scaled
                                        ? offsets_of(p.weight.scale, float_bias, n)
                                        : floats_of(float_bias, n);
  const auto packed = quantized_weight(call, p).packed(QuantizedWeight::Use::kInteger);
  const bool floats = y.is_floating_point();
  kernels::int8_matmul({.m = x.size(0),
                        .k = x.size(1),
                        .n = n,
                        .a = x.const_data_ptr<int8_t>(),
                        .packed_b = packed->matrix(0),
                        .bias = data_or_null<int32_t>(bias),
                        .scale = scale.data(),
                        .row_scale = data_or_null(row_scale),
                        .addend = data_or_null(addend),
                        .output = floats ? write(y) : kernels::Output(),
                        .integer_output = floats ? kernels::CodeOutput()
                                                 : write_codes(y, encoding_of(y.scalar_type()))},
                       torch_threads());
}

// Contiguous float32 [blocks, n].
Tensor by_blocks(const Call& call, const Tensor& scales, int64_t n) {
  const Tensor values = scale_values(call, scales);
  const Tensor blocks =
      values.dim() == 3 ? unpaired(values, 0) : values.reshape({-1, values.size(-1)});
  return blocks.expand({-1, n}).contiguous();
}

int64_t block_length(const Product& p, int64_t blocks) {
  const int64_t k = p.x.codes.size(1);
  if (!p.group_sizes.empty() && p.group_sizes[2] != 0 && blocks > 1) return p.group_sizes[2];
  return p.weight.microscaled ? kMxBlock : std::max<int64_t>(k / blocks, 1);
}

void multiply_weight_only(const Call& call, const Product& p, const Tensor& y) {
  const Tensor& x = p.x.codes;
  const Tensor scale = by_blocks(call, p.weight.scale, y.size(1));
  const Tensor offset = p.offset.defined()
                            ? by_blocks(call, p.offset.reshape_as(p.weight.scale), y.size(1))
                            : Tensor();
  if (p.rounds_weight && holds_integers(p.weight)) {
    const at::ScalarType dtype = x.scalar_type();
    const Tensor weight = decoded(call, p.weight.codes, p.weight.encoding).to(dtype);
    const std::vector<Tensor> blocks = weight.split(block_length(p, scale.size(0)));
    for (int64_t i = 0; i < std::ssize(blocks); ++i) {
      if (offset.defined()) blocks[i].add_(offset[i].to(dtype));
      blocks[i].mul_(scale[i].to(dtype));
    }
    return Product{p.x, operand_of(call, {p.weight.codes.name, weight}), p.bias}.write(call, y);
  }
  const Tensor bias = dense(p.bias);
  const auto packed = quantized_weight(call, p).packed(QuantizedWeight::Use::kWeightOnly);
  kernels::weight_only_matmul({.m = x.size(0),
                               .k = x.size(1),
                               .n = y.size(1),
                               .x = {read(x), x.stride(0), x.stride(1)},
                               .packed_weight = packed->matrix(0),
                               .code = p.weight.encoding.quantized_code(),
                               .group_size = block_length(p, scale.size(0)),
                               .scale = read(scale),
                               .offset = read(offset),
                               .bias = read(bias),
                               .output = write(y)},
                              torch_threads());
}

Tensor product_less_eight(const Call& call, const Product& p, int64_t n) {
  const Tensor x = p.x.codes.view(at::kChar).to(at::kFloat);
  Tensor sums = call.empty({x.size(0), n}, at::kFloat);
  const Argument shifted(p.x.codes.name, p.assist.defined() ? x.sub(8) : x);
  multiply_weight_only(call, {operand_of(call, shifted), p.weight, p.assist}, sums);
  if (p.offset.defined()) {
    const Tensor offset = by_blocks(call, p.offset.reshape_as(p.weight.scale), n);
    const int64_t length = block_length(p, offset.size(0));
    for (int64_t block = 0; block < offset.size(0); ++block) {
      sums.addr_(x.slice(1, block * length, (block + 1) * length).sum(1), offset[block]);
    }
  }
  return p.x.scale.defined() ? sums.mul_(scale_values(call, p.x.scale).unsqueeze(1)) : sums;
}

// Scales that a group of a split k has to itself.
void narrow_to_group(ScaledOperand& operand, int64_t k_axis, int64_t group, int64_t begin,
                     int64_t count) {
  replace(operand.codes, operand.codes.narrow(k_axis, begin, count));
  Argument& scale = operand.scale;
  if (!scale.defined()) return;
  replace(scale, operand.microscaled ? scale.narrow(k_axis, begin / kMxPair + group,
                                                    (count + kMxPair - 1) / kMxPair)
                                     : scale[group].flatten());
}

}  // namespace

ScaledOperand operand_of(const Call& call, const Argument& values, const Argument& scale,
                         const DtypeNumber& dtype, const DtypeNumber& scale_dtype) {
  call.check_given(values);
  const bool packs_float4 = values.scalar_type() == at::kFloat && scale.defined();
  const bool floats =
      !packs_float4 && is_kernel_float(values.scalar_type()) &&
      encoding_in(call, values, dtype.name, dtype.value) == encoding_of(values.scalar_type());
  ScaledOperand operand{values,
                        floats ? encoding_of(values.scalar_type())
                               : weight_encoding(call, values, dtype.name, dtype.value),
                        scale};
  if (!scale.defined()) return operand;
  if (scale.scalar_type() == at::kByte) replace(operand.scale, scale.view(at::kFloat8_e8m0fnu));
  operand.microscaled = holds_mx_scales(call, operand.scale, scale_dtype.name, scale_dtype.value);
  if (scale.scalar_type() == at::kUInt64) replace(operand.scale, scale.view(at::kLong));
  // Beside int4, the low half of a word is a whole float32.
  if (operand.encoding.is(Code::kInt4) && operand.scale.scalar_type() == at::kLong) {
    replace(operand.scale, operand.scale.to(at::kInt).view(at::kFloat));
  }
  return operand;
}

void check_scales_by_row(const Call& call, const ScaledOperand& x) {
  const Argument& scale = x.scale;
  call.check(!scale.defined() || scale.sym_numel() == 1 || scale.sym_size(0) == x.codes.sym_size(0),
             kOpsParam, scale.name, " must be one value, or have a row for each of the ",
             x.codes.sym_size(0), " rows of ", x.codes.name);
}

c10::SymInt Product::check(const Call& call) const {
  check_matrix(call, x.codes);
  check_matrix(call, weight.codes);
  const Product p = with_vector_scales(*this);
  c10::SymInt n = weight.codes.sym_size(1);
  for (const ScaledOperand* operand : {&x, &weight}) {
    if (holds_codes(*operand)) continue;
    call.check_float(operand->codes);
    call.check(!operand->scale.defined(), kOpsParam, operand->scale.name, " needs a quantised ",
               operand->codes.name, ", but that is ", operand->encoding.name());
  }
  if (holds_codes(weight)) {
    call.check(x.encoding.bits() != 4 || x.codes.sym_stride(0) != 1 || x.codes.sym_stride(1) == 1,
               kOpsParam, x.codes.name, " of four-bit codes must not be a transposed view");
    n = ScaledMatmul(call, p.x, p.weight, group_sizes).sizes().back();
    if (!holds_codes(x) || multiplies_x_less_eight(p)) {
      const Argument& scale = p.weight.scale;
      call.check_given(scale);
      call.check(scale.dim() == 1 || scale.sym_size(1) == n, kOpsParam, scale.name,
                 " must have a value for each of the ", n, " columns, but has shape ",
                 scale.sym_sizes());
    }
  } else {
    call.check(!holds_codes(x) && x.codes.sym_size(1) == weight.codes.sym_size(0), kOpsParam,
               weight.codes.name, " of ", weight.encoding.name(), " ", weight.codes.sym_sizes(),
               " cannot multiply ", x.codes.name, " of ", x.encoding.name(), " ",
               x.codes.sym_sizes());
  }
  check_offset(call, p, n);
  if (!bias.defined()) return n;
  call.check_shape(bias, {n});
  if (bias.scalar_type() != at::kInt || !sums_in_int32(p)) call.check_float(bias);
  return n;
}

c10::SymInt Product::check_stacked(const Call& call) const {
  const Argument& codes = weight.codes;
  call.check(codes.dim() == 3 && codes.sym_size(0) > 0, kOpsParam, codes.name,
             " must be 3-D, with a matrix for each expert, but has shape ", codes.sym_sizes());
  for (const Argument* each : {&weight.scale, &bias, &offset, &assist}) {
    if (!each->defined() || (each == &weight.scale && each->dim() == 1 && each->sym_numel() == 1)) {
      continue;
    }
    call.check(each->dim() > 0 && each->sym_size(0) == codes.sym_size(0), kOpsParam, each->name,
               " must have a row for each of the ", codes.sym_size(0), " experts, but has shape ",
               each->sym_sizes());
  }
  c10::SymInt n = of_expert(0).check(call);
  check_scales_by_row(call, x);
  return n;
}

Product Product::of_expert(int64_t expert) const {
  Product p = *this;
  for (Argument* each : {&p.weight.codes, &p.weight.scale, &p.bias, &p.offset, &p.assist}) {
    if (!each->defined()) continue;
    replace(*each, each->dim() > 1 ? each->select(0, expert)
                                   : each->narrow(0, each->sym_numel() == 1 ? 0 : expert, 1));
  }
  return p;
}

Product Product::of_rows(int64_t begin, int64_t count) const {
  Product p = *this;
  if (x.scale.defined() && x.scale.size(0) == x.codes.size(0)) {
    replace(p.x.scale, x.scale.narrow(0, begin, count));
  }
  replace(p.x.codes, x.codes.narrow(0, begin, count));
  return p;
}

c10::SymInt Product::check_by_depth(const Call& call, const c10::SymInt& groups) const {
  check_matrix(call, x.codes);
  check_matrix(call, weight.codes);
  const c10::SymInt k = x.codes.sym_size(1);
  call.check(x.encoding.is_float8() && weight.encoding.is_float8() && weight.codes.sym_size(0) == k,
             kOpsParam, "groups along K need 8-bit floats of one K, but got ", x.encoding.name(),
             " ", x.codes.sym_sizes(), " and ", weight.encoding.name(), " ",
             weight.codes.sym_sizes());
  call.check(groups > 0 && !bias.defined() && !offset.defined(), kOpsParam,
             "quantised groups along K take no bias or offset, and there must be at least one");
  const c10::SymInt pairs = k / kMxPair + groups;
  for (const ScaledOperand* operand : {&x, &weight}) {
    const Argument& scale = operand->scale;
    const c10::SymInt outer = operand->codes.sym_size(operand == &x ? 0 : 1);
    if (operand->microscaled) {
      call.check_shape(scale, {operand == &x ? outer : pairs, operand == &x ? pairs : outer, 2});
    } else if (scale.defined()) {
      call.check_float(scale);
      call.check_shape(scale, scale.dim() != 2
                                  ? c10::SymDimVector{groups}
                                  : c10::SymDimVector{groups, scale.sym_size(1) == 1 ? 1 : outer});
    }
  }
  return weight.codes.sym_size(1);
}

Product Product::of_depth(int64_t group, int64_t begin, int64_t count) const {
  Product p = *this;
  narrow_to_group(p.x, 1, group, begin, count);
  narrow_to_group(p.weight, 0, group, begin, count);
  if (bias.defined()) replace(p.bias, bias[group]);
  return p;
}

void Product::write(const Call& call, const Tensor& y) const {
  if (y.numel() == 0) return;
  if (!holds_codes(weight)) {
    return multiply_matrices({1, y.size(0), x.codes.size(1), y.size(1)}, x.codes, weight.codes,
                             {write_matrices(y), 1, 1, read_matrices(bias)});
  }
  const Product p = with_vector_scales(*this);
  if (sums_in_int32(p)) return multiply_integers(call, p, y);
  if (!holds_codes(x) && x.codes.size(1) != 0) return multiply_weight_only(call, p, y);
  const Tensor sums = multiplies_x_less_eight(p) && x.codes.size(1) != 0
                          ? product_less_eight(call, p, y.size(1))
                          : ScaledMatmul(call, p.x, p.weight, group_sizes).product();
  y.copy_(bias.defined() ? sums.add_(bias) : sums);
}

Tensor Product::result(const Call& call, at::ScalarType dtype) const {
  const c10::SymInt n = check(call);
  Tensor y = call.empty({x.codes.sym_size(0), n}, dtype);
  if (!call.is_meta()) write(call, y);
  return y;
}

void multiply_groups(const Call& call, c10::function_ref<Product(int64_t)> of_expert,
                     const RowGroups& groups, const Tensor& y) {
  for (int64_t group = 0; group < groups.count(); ++group) {
    const int64_t rows = groups.end(group) - groups.begin(group);
    if (rows == 0) continue;
    of_expert(group).of_rows(groups.begin(group), rows).write(call, groups.slice(y, group));
  }
  y.slice(0, groups.covered_rows()).zero_();
}

void multiply_groups(const Call& call, const Product& stacked, const RowGroups& groups,
                     const Tensor& y) {
  multiply_groups(call, [&](int64_t expert) { return stacked.of_expert(expert); }, groups, y);
}

at::ScalarType float_dtype_named(const Call& call, std::string_view name, int64_t number) {
  const Encoding encoding = encoding_named(call, name, number);
  call.check(is_kernel_float(encoding.storage), kOpsType, name,
             " must be float32, float16 or bfloat16, but got ", encoding.name());
  call.require_arithmetic(encoding.storage);
  return encoding.storage;
}

}  // namespace foothill::ops
