#include "ops/npu/experts/grouped_operands.h"

#include "chips/rules/experts.h"
#include "ops/framework/buffers.h"

namespace foothill::ops::experts {
namespace {

using NamedList = Named<at::TensorList>;

Argument first_of(const NamedList& list) {
  return {list.name, list[0]};
}

void check_lists(const Call& call, const Operands& o) {
  for (const NamedList* list : {&o.x, &o.weight, &o.bias, &o.scale, &o.offset, &o.antiquant_scale,
                                &o.antiquant_offset, &o.per_token_scale}) {
    for (const Tensor& tensor : *list) {
      call.check_dtype({list->name, tensor}, {list->front().scalar_type()});
    }
    const size_t wanted = list == &o.x || list == &o.per_token_scale ? o.x.size() : o.weight.size();
    call.check(list->empty() || list->size() == wanted, kOpsParam, list->name, " must hold ",
               wanted, " tensors, but holds ", list->size());
  }
}

void check_float_dtypes(const Call& call, const Operands& o) {
  const at::ScalarType dtype = o.x[0].scalar_type();
  call.check_float(first_of(o.x));
  call.check(o.scale.empty() && o.per_token_scale.empty(), kOpsParam,
             "scale and per_token_scale need int8 x, but x is ", dtype_name(dtype));
  call.check(is_kernel_float(o.output), kOpsType, dtype_name(dtype), " x cannot give ",
             dtype_name(o.output), " output");
  call.require_arithmetic(o.output);
  call.refuse_unless(o.output == dtype, chips::rules::kGroupedMatmulFloatOutput,
                     dtype_name(o.output), " for ", dtype_name(dtype));
  if (!o.bias.empty()) call.check_float(first_of(o.bias));
  if (o.arithmetic() == Arithmetic::kFloat) return call.check_float(first_of(o.weight));
  call.check_dtype(first_of(o.weight), {at::kChar, at::kInt});
  call.check(!o.antiquant_scale.empty(), kOpsParam, "a quantised weight needs antiquant_scale");
  for (const NamedList* list : {&o.antiquant_scale, &o.antiquant_offset}) {
    if (!list->empty()) call.check_float(first_of(*list));
  }
}

void check_integer_dtypes(const Call& call, const Operands& o) {
  call.check_dtype(first_of(o.x), {at::kChar, at::kHalf, at::kBFloat16, at::kFloat});
  call.check_dtype(first_of(o.weight), {at::kChar});
  const bool integer_bias = o.bias.empty() || o.bias[0].scalar_type() == at::kInt;
  if (!integer_bias) call.check_float(first_of(o.bias));
  if (o.output == at::kInt) {
    return call.check(
        o.per_token_scale.empty() && integer_bias, kOpsType,
        "int32 output is unscaled, so it takes no per_token_scale or floating-point bias");
  }
  call.check(o.output == at::kChar || is_kernel_float(o.output), kOpsType, "int8 x cannot give ",
             dtype_name(o.output), " output");
  call.check(!o.scale.empty(), kOpsParam, dtype_name(o.output), " output from int8 x needs scale");
  call.check_dtype(first_of(o.scale), {at::kLong, at::kFloat, at::kBFloat16, at::kHalf});
  call.require_arithmetic(o.output);
  const at::ScalarType scale = o.scale[0].scalar_type();
  const bool suits = (scale == at::kLong && o.output == at::kChar) ||
                     (scale == at::kFloat && o.output == at::kHalf) ||
                     (scale == at::kBFloat16 && o.output == at::kBFloat16);
  call.refuse_unless(suits, chips::rules::kGroupedMatmulScaleDtype, dtype_name(scale), " for ",
                     dtype_name(o.output));
  if (!o.per_token_scale.empty()) {
    call.check_dtype(first_of(o.per_token_scale), {at::kFloat});
  }
}

void check_scaled_dtypes(const Call& call, const Operands& o) {
  call.check(is_kernel_float(o.output), kOpsType,
             "int4 and narrow floats need a floating-point output_dtype, but it is ",
             dtype_name(o.output));
  call.require_arithmetic(o.output);
  call.check(o.scale.empty() || o.antiquant_scale.empty(), kOpsParam,
             "scale and antiquant_scale exclude each other");
  const bool floats = is_kernel_float(o.x[0].scalar_type());
  const NamedList& unused = floats ? o.offset : o.antiquant_offset;
  call.check(unused.empty(), kOpsParam, unused.name, " must be None for x of ",
             dtype_name(o.x[0].scalar_type()));
}

void check_dtypes(const Call& call, const Operands& o) {
  if (o.arithmetic() == Arithmetic::kScaled) {
    check_scaled_dtypes(call, o);
  } else {
    o.arithmetic() == Arithmetic::kInteger ? check_integer_dtypes(call, o)
                                           : check_float_dtypes(call, o);
    call.check(
        o.arithmetic() == Arithmetic::kWeightOnly ||
            (o.antiquant_scale.empty() && o.antiquant_offset.empty()),
        kOpsParam,
        "antiquant_scale and antiquant_offset need float x and a quantised weight, but those "
        "are ",
        dtype_name(o.x[0].scalar_type()), " and ", dtype_name(o.weight[0].scalar_type()));
  }
  call.check(o.activation() == kNone || (!o.per_token_scale.empty() && is_kernel_float(o.output)),
             kOpsValue, "act_type ", o.activation(),
             " needs per_token_scale and floating-point output");
}

void check_parameter_shapes(const Call& call, const Operands& o, const Grouping& grouping,
                            size_t index, const c10::SymInt& n) {
  const Tensor& x = o.x_for(index);
  const bool leads = grouping.stacked() || grouping.shares_weight();
  const auto check = [&](const NamedList& list, c10::SymDimVector sizes) {
    if (leads) sizes.insert(sizes.begin(), grouping.count());
    if (!list.empty()) call.check_shape({list.name, list[index]}, sizes);
  };
  check(o.bias, {n});
  check(o.scale, {n});
  c10::SymDimVector antiquant{n};
  if (!o.antiquant_scale.empty() && o.antiquant_scale[index].dim() == (leads ? 3 : 2)) {
    const c10::SymInt blocks = o.antiquant_scale[index].sym_size(-2);
    call.check(blocks > 0 && x.sym_size(-1) % blocks == 0, kOpsParam, "antiquant_scale has ",
               blocks, " rows for a weight, which do not divide K (", x.sym_size(-1), ")");
    call.refuse_unless(o.weight[index].scalar_type() == at::kInt,
                       chips::rules::kGroupedMatmulInt8Blocks, "int8");
    antiquant.insert(antiquant.begin(), blocks);
  }
  check(o.antiquant_scale, antiquant);
  check(o.antiquant_offset, antiquant);
  if (o.per_token_scale.empty()) return;
  call.check_shape({o.per_token_scale.name, o.per_token_scale[o.x.size() == 1 ? 0 : index]},
                   x.sym_sizes().slice(0, x.dim() - 1));
}

}  // namespace

void check_operands(const Call& call, const Operands& o) {
  check_lists(call, o);
  check_dtypes(call, o);
}

Arithmetic Operands::arithmetic() const {
  const at::ScalarType left = x[0].scalar_type();
  const at::ScalarType right = weight[0].scalar_type();
  if (x_dtype || weight_dtype) return Arithmetic::kScaled;
  if (left == at::kChar && right == at::kChar) return Arithmetic::kInteger;
  if (!is_kernel_float(left))
    return is_kernel_float(right) && antiquant_scale.empty() ? Arithmetic::kInteger
                                                             : Arithmetic::kScaled;
  if (right == at::kChar || right == at::kInt) return Arithmetic::kWeightOnly;
  const bool has_mx_scales = !antiquant_scale.empty() && antiquant_scale[0].itemsize() == 1;
  return is_kernel_float(right) && !has_mx_scales ? Arithmetic::kFloat : Arithmetic::kScaled;
}

Product product_of(const Call& call, const Operands& o, size_t index) {
  const auto item = [&](const NamedList& list) -> Argument {
    return {list.name, list.empty() ? Tensor() : list[list.size() == 1 ? 0 : index]};
  };
  const Tensor& x = o.x_for(index);
  Argument token_scale = item(o.per_token_scale);
  if (token_scale.defined() && x.dim() > 2 && token_scale.dim() >= x.dim() - 1) {
    token_scale = {token_scale.name, token_scale.flatten(0, x.dim() - 2)};
  }
  Product p{operand_of(call, {o.x.name, x.flatten(0, -2)}, token_scale, {"x_dtype", o.x_dtype},
                       {"per_token_scale_dtype", o.per_token_scale_dtype}),
            operand_of(call, item(o.weight), item(o.scale.empty() ? o.antiquant_scale : o.scale),
                       {"weight_dtype", o.weight_dtype},
                       {"scale_dtype", o.scale.empty() ? std::nullopt : o.scale_dtype}),
            item(o.bias), item(o.offset.empty() ? o.antiquant_offset : o.offset)};
  if (p.x.encoding.is(Code::kInt8) && p.weight.encoding.is(Code::kInt4))
    std::swap(p.bias, p.assist);
  // Sizes that are not multiples of the block would leave its length open.
  static constexpr int64_t kFloat8Blocks[] = {1, 128, 128};
  const bool blocks = p.x.encoding.is_float8() && !p.x.microscaled && token_scale.defined() &&
                      token_scale.dim() == 2 && p.weight.scale.defined() &&
                      p.weight.scale.dim() == p.weight.codes.dim() && o.group_type != kByDepth;
  if (blocks) p.group_sizes = kFloat8Blocks;
  return p;
}

c10::SymInt check_weight(const Call& call, const Operands& o, const Grouping& grouping,
                         const Product& product, size_t index) {
  const Tensor& x = o.x_for(index);
  const Tensor& weight = o.weight[index];
  if (o.arithmetic() == Arithmetic::kScaled) {
    if (grouping.by_depth()) return product.check_by_depth(call, grouping.count());
    if (grouping.stacked()) return product.check_stacked(call);
    c10::SymInt n = product.check(call);
    check_scales_by_row(call, product.x);
    return n;
  }
  const bool floats = o.arithmetic() == Arithmetic::kFloat;
  const bool takes_part = grouping.by_depth() && o.x.size() < o.weight.size();
  call.check(!floats || takes_part || x.sym_size(-1) == weight.sym_size(-2), kOpsParam,
             "weight of shape ", weight.sym_sizes(), " cannot multiply x of shape ", x.sym_sizes());
  c10::SymInt n =
      floats ? weight.sym_size(-1)
             : QuantizedWeight(call, product.weight.codes, product.weight.encoding, x.sym_size(-1))
                   .n();
  for (const Tensor* operand : {&x, &weight}) {
    const c10::SymInt last = last_size_in_memory(*operand);
    call.refuse_unless(last < 65536, chips::rules::kGroupedMatmulRowLength, last);
  }
  check_parameter_shapes(call, o, grouping, index, n);
  return n;
}

}  // namespace foothill::ops::experts
