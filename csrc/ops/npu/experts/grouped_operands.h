// The operands of npu_grouped_matmul, and the dtypes and shapes that they must have.
#pragma once

#include <array>

#include "ops/npu/experts/groups.h"
#include "ops/npu/quant/weights.h"

namespace foothill::ops::experts {

using quant::Weights;

enum class Arithmetic { kFloat, kInteger, kWeightOnly };
enum Activation : int64_t { kNone = 0, kRelu = 1, kTanhGelu = 2, kFastGelu = 4, kSilu = 5 };

// Absent lists are empty.
struct Operands {
  at::TensorList x;
  at::TensorList weight;
  at::TensorList bias;
  at::TensorList scale;
  at::TensorList antiquant_scale;
  at::TensorList antiquant_offset;
  at::TensorList per_token_scale;
  int64_t act_type;
  at::ScalarType output;

  std::array<std::pair<std::string_view, at::TensorList>, 7> lists() const {
    return {{{"x", x},
             {"weight", weight},
             {"bias", bias},
             {"scale", scale},
             {"antiquant_scale", antiquant_scale},
             {"antiquant_offset", antiquant_offset},
             {"per_token_scale", per_token_scale}}};
  }

  Arithmetic arithmetic() const {
    if (!x[0].is_floating_point()) return Arithmetic::kInteger;
    return weight[0].is_floating_point() ? Arithmetic::kFloat : Arithmetic::kWeightOnly;
  }
};

inline void check_lists(const Call& call, const Operands& o) {
  for (const auto& [name, list] : o.lists()) {
    for (const Tensor& tensor : list) {
      call.check(tensor.defined(), kOpsParam, name, " must hold tensors, but holds None");
      if (tensor.device() != call.device()) {
        runtime::fail_on_mixed_devices(call.op(), name, tensor.device(), call.device());
      }
      call.check_dtype(name, tensor, {list[0].scalar_type()});
    }
    const size_t wanted = name == "x" || name == "per_token_scale" ? o.x.size() : o.weight.size();
    call.check(list.empty() || list.size() == wanted, kOpsParam, name, " must hold ", wanted,
               " tensors, but holds ", list.size());
  }
}

inline void check_float_dtypes(const Call& call, const Operands& o) {
  const at::ScalarType dtype = o.x[0].scalar_type();
  check_float(call, "x", o.x[0]);
  call.check(o.scale.empty() && o.per_token_scale.empty(), kOpsParam,
             "scale and per_token_scale need int8 x, but x is ", dtype_name(dtype));
  call.check(is_kernel_float(o.output), kOpsType, dtype_name(dtype), " x cannot give ",
             dtype_name(o.output), " output");
  refuse_other_dtypes(call, "output_dtype", o.output, {dtype});
  if (!o.bias.empty()) {
    check_float(call, "bias", o.bias[0]);
    refuse_other_dtypes(call, "bias", o.bias[0].scalar_type(),
                        {dtype == at::kHalf ? at::kHalf : at::kFloat});
  }
  if (o.arithmetic() == Arithmetic::kFloat) {
    check_float(call, "weight", o.weight[0]);
    return refuse_other_dtypes(call, "weight", o.weight[0].scalar_type(), {dtype});
  }
  call.check_dtype("weight", o.weight[0], {at::kChar, at::kInt});
  refuse_other_dtypes(call, "x", dtype, {at::kHalf, at::kBFloat16});
  call.check(!o.antiquant_scale.empty(), kOpsParam, "a quantised weight needs antiquant_scale");
  for (const auto& [name, list] : o.lists()) {
    if (!name.starts_with("antiquant") || list.empty()) continue;
    check_float(call, name, list[0]);
    refuse_other_dtypes(call, name, list[0].scalar_type(), {dtype});
  }
}

inline void check_integer_dtypes(const Call& call, const Operands& o) {
  if (o.weight[0].scalar_type() == at::kInt) {
    runtime::not_implemented("npu_grouped_matmul with integer x and int4 weights");
  }
  call.check_dtype("x", o.x[0], {at::kChar, at::kHalf, at::kBFloat16, at::kFloat});
  call.check_dtype("weight", o.weight[0], {at::kChar});
  const bool integer_bias = o.bias.empty() || o.bias[0].scalar_type() == at::kInt;
  if (!integer_bias) check_float(call, "bias", o.bias[0]);
  if (o.output == at::kInt) {
    return call.check(
        o.per_token_scale.empty() && integer_bias, kOpsType,
        "int32 output is unscaled, so it takes no per_token_scale or floating-point bias");
  }
  call.check(o.output == at::kChar || is_kernel_float(o.output), kOpsType, "int8 x cannot give ",
             dtype_name(o.output), " output");
  call.check(!o.scale.empty(), kOpsParam, dtype_name(o.output), " output from int8 x needs scale");
  call.check_dtype("scale", o.scale[0], {at::kLong, at::kFloat, at::kBFloat16, at::kHalf});
  refuse_other_dtypes(call, "scale", o.scale[0].scalar_type(),
                      {at::kLong, at::kFloat, at::kBFloat16});
  const at::ScalarType scale = o.scale[0].scalar_type();
  refuse_other_dtypes(call, c10::str("with ", dtype_name(scale), " scale, output_dtype"), o.output,
                      {scale == at::kLong    ? at::kChar
                       : scale == at::kFloat ? at::kHalf
                                             : at::kBFloat16});
  if (!o.per_token_scale.empty()) {
    call.check_dtype("per_token_scale", o.per_token_scale[0], {at::kFloat});
  }
}

inline void check_dtypes(const Call& call, const Operands& o) {
  if (c10::isFloat8Type(o.x[0].scalar_type()) || c10::isFloat8Type(o.weight[0].scalar_type())) {
    runtime::not_implemented("npu_grouped_matmul with float8 operands");
  }
  o.arithmetic() == Arithmetic::kInteger ? check_integer_dtypes(call, o)
                                         : check_float_dtypes(call, o);
  call.check(
      o.arithmetic() == Arithmetic::kWeightOnly ||
          (o.antiquant_scale.empty() && o.antiquant_offset.empty()),
      kOpsParam,
      "antiquant_scale and antiquant_offset need float x and a quantised weight, but those are ",
      dtype_name(o.x[0].scalar_type()), " and ", dtype_name(o.weight[0].scalar_type()));
  call.check(o.act_type >= kNone && o.act_type <= kSilu && o.act_type != 3, kOpsValue,
             "act_type must be 0, 1, 2, 4 or 5, but got ", o.act_type);
  call.check(o.act_type == kNone || (!o.per_token_scale.empty() && is_kernel_float(o.output)),
             kOpsValue, "act_type ", o.act_type,
             " needs per_token_scale and floating-point output");
}

inline const Tensor& x_of(const Operands& o, size_t index) {
  return o.x[o.x.size() == 1 ? 0 : index];
}

inline Weights quantised_weight(const Call& call, const Operands& o, size_t index) {
  const Tensor& weight = o.weight[index];
  return {call, "weight", weight, quant::operand_format(call, "weight", weight, "", {}),
          x_of(o, index).sym_size(-1)};
}

// Checks all that goes with one weight tensor, and gives its N.
inline c10::SymInt check_weight(const Call& call, const Operands& o, const Grouping& grouping,
                                size_t index) {
  const Tensor& x = x_of(o, index);
  const Tensor& weight = o.weight[index];
  const bool floats = o.arithmetic() == Arithmetic::kFloat;
  const bool takes_part = grouping.by_depth() && o.x.size() < o.weight.size();
  call.check(!floats || takes_part || x.sym_size(-1) == weight.sym_size(-2), kOpsParam,
             "weight of shape ", weight.sym_sizes(), " cannot multiply x of shape ", x.sym_sizes());
  c10::SymInt n = floats ? weight.sym_size(-1) : quantised_weight(call, o, index).n();
  for (const Tensor* operand : {&x, &weight}) {
    const bool transposed = operand->sym_stride(-2) == 1 && operand->sym_stride(-1) != 1;
    const c10::SymInt last = operand->sym_size(transposed ? -2 : -1);
    call.refuse_unless(last < 65536, kPtaAcl,
                       "the last size in memory of x and weight must be below 65536, but is ",
                       last);
  }
  for (const auto& [name, list] : o.lists()) {
    if (list.empty() || name == "x" || name == "weight") continue;
    if (name == "per_token_scale") {
      check_shape(call, name, list[o.x.size() == 1 ? 0 : index],
                  x.sym_sizes().slice(0, x.dim() - 1));
      continue;
    }
    c10::SymDimVector sizes{n};
    const bool leads = grouping.stacked() || grouping.shares_weight();
    if (name.starts_with("antiquant") && o.antiquant_scale[index].dim() == (leads ? 3 : 2)) {
      const c10::SymInt blocks = o.antiquant_scale[index].sym_size(-2);
      call.check(blocks > 0 && x.sym_size(-1) % blocks == 0, kOpsParam, "antiquant_scale has ",
                 blocks, " rows for a weight, which do not divide K (", x.sym_size(-1), ")");
      call.refuse_unless(weight.scalar_type() == at::kInt, kPtaAcl,
                         "scales for blocks of rows need an int4 weight, but it is int8");
      sizes.insert(sizes.begin(), blocks);
    }
    if (leads) sizes.insert(sizes.begin(), grouping.count());
    check_shape(call, name, list[index], sizes);
  }
  return n;
}

}  // namespace foothill::ops::experts
