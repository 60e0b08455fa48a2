// npu_grouped_matmul: a product for each expert, in floats, int8, or floats by quantised weights.
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "chips/fused_capabilities.h"
#include "ops/framework/define.h"
#include "ops/framework/packed_weight.h"
#include "ops/npu/experts/grouped_operands.h"

namespace foothill::ops::experts {
namespace {

using quant::OptionalInt;
using OptionalList = std::optional<at::TensorList>;
using Tensors = std::vector<Tensor>;

constexpr std::string_view kName = "npu_grouped_matmul";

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
  // The dispatcher does not look into optional lists, so it has not resolved a lazy negation.
  const auto parameter = [&](at::TensorList list) {
    if (list.empty()) return Tensor();
    return (one_weight ? list[0][group.weight] : list[index]).resolve_neg().contiguous();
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
                      : share(o.per_token_scale[grouping.shares_x() ? 0 : index], 0).resolve_neg(),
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
  if (const Tensor numbers = group_list.value_or(Tensor()); numbers.defined()) {
    call.check_dtype("group_list", numbers, {at::kLong, at::kInt});
    refuse_other_dtypes(call, "group_list", numbers.scalar_type(), {at::kLong});
    const bool indexed = division.list_type == kIndexedSizes;
    call.check(indexed ? numbers.dim() == 2 && numbers.sym_size(1) == 2 : numbers.dim() == 1,
               kOpsParam, "group_list must have shape ", indexed ? "[G, 2]" : "[G]", ", but has ",
               numbers.sym_sizes());
    division.entries = numbers.sym_size(0).guard_int(__FILE__, __LINE__);
    if (!numbers.is_meta()) list = read_indices(numbers);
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
