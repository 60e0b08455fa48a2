// npu_grouped_matmul: a product for each expert, in floats, int8, or floats by quantised weights.
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "chips/fused_capabilities.h"
#include "ops/define.h"
#include "ops/experts/groups.h"
#include "ops/formats/packed_weight.h"
#include "ops/quant/weights.h"

namespace foothill::ops::experts {
namespace {

using quant::check_float;
using quant::OptionalInt;
using quant::refuse_other_dtypes;
using quant::Weights;
using OptionalList = std::optional<at::TensorList>;
using Tensors = std::vector<Tensor>;

constexpr std::string_view kName = "npu_grouped_matmul";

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

at::TensorList listed(const OptionalList& list) {
  return list.value_or(at::TensorList());
}

Call begin(at::TensorList x, at::TensorList weight, const OptionalTensor& group_list,
           std::initializer_list<std::pair<std::string_view, OptionalList>> unsupported) {
  if (x.empty() || weight.empty()) {
    runtime::fail(kName, kOpsParam,
                  c10::str("x and weight must not be empty, but hold ", x.size(), " and ",
                           weight.size(), " tensors"));
  }
  Call call(kName, {{"x", x[0]}, {"weight", weight[0]}, {"group_list", group_list}});
  call.require(chips::kGroupedMatmul);
  call.choose(Kernels::kAclnnOnlyFormatAware);
  for (const auto& [name, list] : unsupported) {
    call.check(listed(list).empty(), kPtaAcl, name, " must be None, but holds ",
               listed(list).size(), " tensors");
  }
  return call;
}

void check_lists(const Call& call, const Operands& o) {
  for (const auto& [name, list] : o.lists()) {
    for (const Tensor& tensor : list) {
      call.check(tensor.defined(), kOpsParam, name, " must hold tensors, but holds None");
      if (tensor.device() != call.device()) {
        runtime::fail_on_mixed_devices(kName, name, tensor.device(), call.device());
      }
      call.check_dtype(name, tensor, {list[0].scalar_type()});
    }
    const size_t wanted = name == "x" || name == "per_token_scale" ? o.x.size() : o.weight.size();
    call.check(list.empty() || list.size() == wanted, kOpsParam, name, " must hold ", wanted,
               " tensors, but holds ", list.size());
  }
}

void check_float_dtypes(const Call& call, const Operands& o) {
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

void check_integer_dtypes(const Call& call, const Operands& o) {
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

void check_dtypes(const Call& call, const Operands& o) {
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

const Tensor& x_of(const Operands& o, size_t index) {
  return o.x[o.x.size() == 1 ? 0 : index];
}

Weights quantised_weight(const Call& call, const Operands& o, size_t index) {
  const Tensor& weight = o.weight[index];
  return {call, "weight", weight, quant::operand_format(call, "weight", weight, "", {}),
          x_of(o, index).sym_size(-1)};
}

// Checks all that goes with one weight tensor, and gives its N.
c10::SymInt check_weight(const Call& call, const Operands& o, const Grouping& grouping,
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

// One group's share of the operands, as views. Absent ones are undefined.
struct Product {
  Tensor x;
  Tensor bias;
  Tensor scale;  // Or antiquant_scale.
  Tensor antiquant_offset;
  Tensor per_token_scale;
  Tensor y;
};

void activate(Tensor values, int64_t act_type, const Tensor& y) {
  if (act_type == kRelu) values.relu_();
  if (act_type == kTanhGelu) at::gelu_(values, "tanh");
  if (act_type == kFastGelu) values.mul_(values.mul(1.702).sigmoid_());
  if (act_type == kSilu) at::silu_(values);
  y.copy_(values);
}

void multiply_integers(const Call& call, const Product& p, const void* packed, int64_t act_type) {
  const int64_t n = p.y.size(1);
  const Tensor x = p.x.contiguous();
  const Tensor y = act_type == kNone ? p.y : call.empty(p.y.sizes(), at::kFloat);
  const bool integer_bias = p.bias.defined() && p.bias.scalar_type() == at::kInt;
  const bool floats = y.is_floating_point();
  const std::vector<float> scale = quant::floats_of(p.scale, n);
  const std::vector<float> row_scale = quant::floats_of(p.per_token_scale, 1);
  const Tensor float_bias = integer_bias ? Tensor() : p.bias;
  const std::vector<float> addend = y.scalar_type() == at::kChar
                                        ? quant::offsets_of(p.scale, float_bias, n)
                                        : quant::floats_of(float_bias, n);
  kernels::int8_matmul(
      {.m = x.size(0),
       .k = x.size(1),
       .n = n,
       .a = x.const_data_ptr<int8_t>(),
       .packed_b = packed,
       .bias = integer_bias ? p.bias.const_data_ptr<int32_t>() : nullptr,
       .scale = scale.data(),
       .row_scale = quant::data_or_null(row_scale),
       .addend = quant::data_or_null(addend),
       .output = floats ? write(y) : kernels::Output(),
       .integer_output = floats ? kernels::CodeOutput()
                                : quant::write_codes(y, quant::format_of(y.scalar_type()))},
      torch_threads());
  if (act_type != kNone) activate(y, act_type, p.y);
}

void multiply_weight_only(const Product& p, const void* packed, bool int4) {
  const int64_t blocks = p.scale.dim() == 2 ? p.scale.size(0) : 1;
  kernels::weight_only_matmul({.m = p.x.size(0),
                               .k = p.x.size(1),
                               .n = p.y.size(1),
                               .x = {read(p.x), p.x.stride(0), p.x.stride(1)},
                               .packed_weight = packed,
                               .code = int4 ? kernels::Code::kInt4 : kernels::Code::kInt8,
                               .group_size = std::max<int64_t>(p.x.size(1) / blocks, 1),
                               .scale = read(p.scale),
                               .offset = read(p.antiquant_offset),
                               .bias = read(p.bias),
                               .output = write(p.y)},
                              torch_threads());
}

void multiply_group(const Call& call, const Operands& o, const Grouping& grouping,
                    const Group& group, const Tensor& y) {
  const bool one_weight = grouping.stacked() || grouping.shares_weight();
  const size_t index = one_weight ? 0 : group.weight;
  const auto parameter = [&](at::TensorList list) {
    if (list.empty()) return Tensor();
    return (one_weight ? list[0][group.weight] : list[index]).contiguous();
  };
  const auto share = [&](const Tensor& tensor, int64_t axis) {
    return grouping.shares_x() ? tensor.narrow(axis, group.begin, group.size) : tensor;
  };
  const Product p{share(x_of(o, index).flatten(0, -2), grouping.by_depth() ? 1 : 0),
                  parameter(o.bias),
                  parameter(o.scale.empty() ? o.antiquant_scale : o.scale),
                  parameter(o.antiquant_offset),
                  o.per_token_scale.empty()
                      ? Tensor()
                      : share(o.per_token_scale[grouping.shares_x() ? 0 : index], 0),
                  y.flatten(0, -2)};
  const Tensor& weight = o.weight[index];
  if (o.arithmetic() == Arithmetic::kFloat) {
    const Tensor matrix = grouping.stacked()         ? weight[group.weight]
                          : grouping.shares_weight() ? share(weight, 0)
                                                     : weight;
    call.check(matrix.size(0) == p.x.size(1), kOpsParam, "group_list gives group ", group.weight,
               " the size ", group.size, ", but its weight has shape ", matrix.sizes());
    if (y.numel() == 0) return;
    return multiply_matrices({1, p.y.size(0), p.x.size(1), p.y.size(1)}, p.x, matrix,
                             {write_matrices(p.y), 1, 1, read_matrices(p.bias)});
  }
  if (y.numel() == 0) return;
  const bool integers = o.arithmetic() == Arithmetic::kInteger;
  const auto packed = quantised_weight(call, o, index)
                          .packed(integers ? Weights::Use::kInteger : Weights::Use::kWeightOnly);
  const void* matrix = packed->matrix(one_weight ? group.weight : 0);
  integers ? multiply_integers(call, p, matrix, o.act_type)
           : multiply_weight_only(p, matrix, weight.scalar_type() == at::kInt);
}

Tensor joined_output(const Call& call, const Operands& o, const Grouping& grouping,
                     const std::vector<c10::SymInt>& columns) {
  c10::SymInt rows = 0;
  for (const Tensor& x : o.x) rows += x.sym_size(0);
  for (const c10::SymInt& n : columns) {
    call.check(n == columns[0], kOpsParam, "one output needs weights with one N, but got ",
               columns[0], " and ", n);
  }
  if (!grouping.by_depth()) return call.empty({rows, columns[0]}, o.output);
  for (const Tensor& x : o.x) check_shape(call, "x", x, {o.x[0].sym_size(0), x.sym_size(1)});
  return call.empty({c10::SymInt(grouping.count()), o.x[0].sym_size(0), columns[0]}, o.output);
}

// `list` is absent for meta tensors too, whose values nobody knows.
Tensors multiply(const Call& call, const Operands& o, const Grouping::Arguments& division,
                 const std::optional<Indices>& list) {
  check_lists(call, o);
  check_dtypes(call, o);
  const Grouping grouping(call, division);
  call.check(!grouping.by_depth() || o.arithmetic() == Arithmetic::kFloat, kOpsType,
             "group_type 2 needs floating-point operands, but weight is ",
             dtype_name(o.weight[0].scalar_type()));
  call.refuse_unless(division.list_type != kIndexedSizes || o.arithmetic() == Arithmetic::kInteger,
                     kPtaAcl, "group_list_type 2 needs int8 x, but got ",
                     dtype_name(o.x[0].scalar_type()));
  std::vector<c10::SymInt> columns;
  columns.reserve(o.weight.size());
  for (size_t i = 0; i < o.weight.size(); ++i)
    columns.push_back(check_weight(call, o, grouping, i));
  if (o.weight[0].scalar_type() != at::kHalf || !grouping.stacked() || columns[0] % 16 != 0) {
    call.require(chips::kGeneralGroupedMatmul);
  }

  const bool meta = call.device().is_meta();
  const bool sized_by_list =
      grouping.shares_x() && !grouping.joins_outputs() && !grouping.by_depth();
  if (sized_by_list && !list) {
    runtime::not_implemented("tracing npu_grouped_matmul with outputs whose sizes are in a tensor");
  }
  const std::vector<Group> groups =
      meta && !sized_by_list ? std::vector<Group>() : grouping.groups(list);
  Tensors y;
  if (grouping.joins_outputs()) y.push_back(joined_output(call, o, grouping, columns));
  for (size_t i = 0; i < columns.size() && !grouping.joins_outputs(); ++i) {
    c10::SymDimVector sizes(x_of(o, i).sym_sizes().begin(), x_of(o, i).sym_sizes().end());
    if (sized_by_list) sizes.front() = groups[i].size;
    sizes.back() = columns[i];
    y.push_back(call.empty(sizes, o.output));
  }
  if (meta) return y;

  int64_t rows = 0;
  for (const Group& group : groups) {
    multiply_group(call, o, grouping, group,
                   !grouping.joins_outputs() ? y[group.weight]
                   : grouping.by_depth()     ? y[0][group.weight]
                                             : y[0].narrow(0, group.begin, group.size));
    rows += group.size;
  }
  if (grouping.joins_outputs() && !grouping.by_depth()) y[0].slice(0, rows).zero_();
  return y;
}

// tuning_config is a hint for the card's speed.
Tensors grouped_matmul(at::TensorList x, at::TensorList weight, OptionalList bias,
                       OptionalList scale, OptionalList offset, OptionalList antiquant_scale,
                       OptionalList antiquant_offset, OptionalList per_token_scale,
                       const OptionalTensor& group_list, OptionalList activation_input,
                       OptionalList activation_quant_scale, OptionalList activation_quant_offset,
                       OptionalInt split_item, OptionalInt group_type, OptionalInt group_list_type,
                       OptionalInt act_type, at::OptionalIntArrayRef /*tuning_config*/,
                       OptionalInt output_dtype, OptionalInt x_dtype, OptionalInt weight_dtype,
                       OptionalInt scale_dtype, OptionalInt per_token_scale_dtype) {
  const Call call = begin(x, weight, group_list,
                          {{"offset", offset},
                           {"activation_input", activation_input},
                           {"activation_quant_scale", activation_quant_scale},
                           {"activation_quant_offset", activation_quant_offset}});
  call.check(group_type.has_value(), kOpsValue,
             "Requires manual passing group_type, current is None.");
  if (x_dtype || weight_dtype || scale_dtype || per_token_scale_dtype) {
    runtime::not_implemented(
        "npu_grouped_matmul with x_dtype, weight_dtype, scale_dtype or per_token_scale_dtype");
  }
  const quant::Format output = output_dtype
                                   ? quant::format_named(call, "output_dtype", *output_dtype)
                                   : quant::format_of(x[0].scalar_type());
  call.check(!output_dtype || !output.is(kernels::Code::kInt4), kOpsType,
             "output_dtype cannot be int4");
  Grouping::Arguments division{x,
                               weight,
                               split_item.value_or(0),
                               group_type.value_or(0),
                               group_list_type.value_or(0),
                               std::nullopt};
  std::optional<Indices> list;
  if (given(group_list)) {
    call.check_dtype("group_list", *group_list, {at::kLong, at::kInt});
    refuse_other_dtypes(call, "group_list", group_list->scalar_type(), {at::kLong});
    const bool indexed = division.list_type == kIndexedSizes;
    call.check(
        indexed ? group_list->dim() == 2 && group_list->sym_size(1) == 2 : group_list->dim() == 1,
        kOpsParam, "group_list must have shape ", indexed ? "[G, 2]" : "[G]", ", but has ",
        group_list->sym_sizes());
    division.entries = group_list->sym_size(0).guard_int(__FILE__, __LINE__);
    if (!group_list->is_meta()) list = read_indices(*group_list);
  }
  return multiply(
      call,
      {x, weight, listed(bias), listed(scale), listed(antiquant_scale), listed(antiquant_offset),
       listed(per_token_scale), act_type.value_or(kNone), output.storage},
      division, list);
}

Tensors grouped_matmul_of_list(at::TensorList x, at::TensorList weight, OptionalList bias,
                               OptionalList scale, OptionalList offset,
                               OptionalList antiquant_scale, OptionalList antiquant_offset,
                               OptionalList per_token_scale, at::OptionalIntArrayRef group_list,
                               OptionalList activation_input, OptionalList activation_quant_scale,
                               OptionalList activation_quant_offset, OptionalInt split_item,
                               OptionalInt group_type, OptionalInt group_list_type,
                               OptionalInt act_type, std::optional<at::ScalarType> output_dtype) {
  const OptionalTensor no_tensor;
  const Call call = begin(x, weight, no_tensor,
                          {{"offset", offset},
                           {"per_token_scale", per_token_scale},
                           {"activation_input", activation_input},
                           {"activation_quant_scale", activation_quant_scale},
                           {"activation_quant_offset", activation_quant_offset}});
  call.check(group_list_type.value_or(kTotals) == kTotals, kOpsValue,
             "a group_list of ints holds running totals, so group_list_type must be 0, but got ",
             group_list_type.value_or(kTotals));
  call.check(group_type.value_or(kByRows) != kByDepth, kOpsValue,
             "a group_list of ints divides rows, so group_type cannot be 2");
  Grouping::Arguments division{x, weight, split_item.value_or(0), kByRows, kTotals, std::nullopt};
  std::optional<Indices> list;
  if (group_list.has_value() && !group_list->empty()) {
    call.refuse_unless(group_list->size() >= 2, kPtaAcl,
                       "a group_list of ints needs at least two, but got ", *group_list);
    list = group_list->vec();
    division.entries = std::ssize(*list);
  }
  return multiply(call,
                  {x,
                   weight,
                   listed(bias),
                   listed(scale),
                   listed(antiquant_scale),
                   listed(antiquant_offset),
                   {},
                   act_type.value_or(kNone),
                   output_dtype.value_or(x[0].scalar_type())},
                  division, list);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  const std::string operands =
      "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
      "Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, "
      "Tensor[]? per_token_scale=None, ";
  const std::string modes =
      " group_list=None, Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None, "
      "Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None, "
      "int? group_list_type=0, int? act_type=0, ";
  define_for_inference<grouped_matmul>(
      m, "npu_grouped_matmul" + operands + "Tensor?" + modes +
             "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, "
             "int? weight_dtype=None, int? scale_dtype=None, int? per_token_scale_dtype=None) "
             "-> Tensor[]");
  define_for_inference<grouped_matmul_of_list>(m, "npu_grouped_matmul.List" + operands + "int[]?" +
                                                      modes +
                                                      "ScalarType? output_dtype=None) -> Tensor[]");
}

}  // namespace foothill::ops::experts
