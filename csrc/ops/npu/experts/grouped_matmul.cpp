// npu_grouped_matmul: a product for each expert, in floats, int8, or floats by quantised weights.
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "chips/rules/experts.h"
#include "kernels/qgemm/matmul.h"
#include "ops/framework/packed_weight.h"
#include "ops/framework/scales.h"
#include "ops/npu/experts/grouped_operands.h"

namespace foothill::ops::experts {
namespace {

using Tensors = std::vector<Tensor>;

void check_none(const Call& call, const Named<at::TensorList>& list) {
  call.check(list.empty(), kPtaAcl, list.name, " must be None, but holds ", list.size(),
             " tensors");
}

void check_given_lists(const Call& call, const args::GroupedMatmul& a) {
  call.check(!a.x.empty() && !a.weight.empty(), kOpsParam,
             "x and weight must not be empty, but hold ", a.x.size(), " and ", a.weight.size(),
             " tensors");
  for (const auto* list :
       {&a.activation_input, &a.activation_quant_scale, &a.activation_quant_offset}) {
    check_none(call, *list);
  }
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
  const std::vector<float> scale = floats_of(p.scale, n);
  const std::vector<float> row_scale = floats_of(p.per_token_scale, 1);
  const Tensor float_bias = integer_bias ? Tensor() : p.bias;
  const std::vector<float> addend =
      y.scalar_type() == at::kChar ? offsets_of(p.scale, float_bias, n) : floats_of(float_bias, n);
  kernels::int8_matmul({.m = x.size(0),
                        .k = x.size(1),
                        .n = n,
                        .a = x.const_data_ptr<int8_t>(),
                        .packed_b = packed,
                        .bias = integer_bias ? p.bias.const_data_ptr<int32_t>() : nullptr,
                        .scale = scale.data(),
                        .row_scale = data_or_null(row_scale),
                        .addend = data_or_null(addend),
                        .output = floats ? write(y) : kernels::Output(),
                        .integer_output = floats ? kernels::CodeOutput()
                                                 : write_codes(y, encoding_of(y.scalar_type()))},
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
  const Product p{share(o.x_for(index).flatten(0, -2), grouping.by_depth() ? 1 : 0),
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
  const auto packed =
      quantized_weight(call, o, index)
          .packed(integers ? QuantizedWeight::Use::kInteger : QuantizedWeight::Use::kWeightOnly);
  const void* matrix = packed->matrix(one_weight ? group.weight : 0);
  integers ? multiply_integers(call, p, matrix, o.activation())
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
  for (const Tensor& x : o.x) call.check_shape({"x", x}, {o.x[0].sym_size(0), x.sym_size(1)});
  return call.empty({c10::SymInt(grouping.count()), o.x[0].sym_size(0), columns[0]}, o.output);
}

// `list` is absent for meta tensors too, whose values nobody knows.
Tensors multiply(const Call& call, const Operands& o, const Grouping::Arguments& division,
                 const std::optional<Indices>& list) {
  check_operands(call, o);
  check_none(call, o.offset);  // Only int8 by int4 takes one, and that is a gap.
  const Grouping grouping(call, division);
  call.check(!grouping.by_depth() || o.arithmetic() == Arithmetic::kFloat, kOpsType,
             "group_type 2 needs floating-point operands, but weight is ",
             dtype_name(o.weight[0].scalar_type()));
  std::vector<c10::SymInt> columns;
  columns.reserve(o.weight.size());
  for (size_t i = 0; i < o.weight.size(); ++i)
    columns.push_back(check_weight(call, o, grouping, i));
  if (o.weight[0].scalar_type() != at::kHalf || !grouping.stacked() || columns[0] % 16 != 0) {
    call.refuse(chips::rules::kGroupedMatmulOneCase, dtype_name(o.weight[0].scalar_type()), " ",
                o.weight[0].sym_sizes());
  }

  const bool meta = call.is_meta();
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
    c10::SymDimVector sizes(o.x_for(i).sym_sizes().begin(), o.x_for(i).sym_sizes().end());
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

}  // namespace

Tensors grouped_matmul(const Call& call, const args::GroupedMatmul& a) {
  check_given_lists(call, a);
  call.check(a.group_type.has_value(), kOpsValue,
             "Requires manual passing group_type, current is None.");
  const Encoding output = a.output_dtype ? encoding_named(call, "output_dtype", *a.output_dtype)
                                         : encoding_of(a.x[0].scalar_type());
  call.check(!a.output_dtype || !output.is(Code::kInt4), kOpsType, "output_dtype cannot be int4");
  Grouping::Arguments division{a.x,
                               a.weight,
                               a.split_item.value_or(0),
                               a.group_type.value_or(kByRows),
                               a.group_list_type.value_or(kTotals),
                               std::nullopt};
  std::optional<Indices> list;
  if (const Tensor& numbers = a.group_list; numbers.defined()) {
    const bool indexed = division.list_type == kIndexedSizes;
    call.check(indexed ? numbers.dim() == 2 && numbers.sym_size(1) == 2 : numbers.dim() == 1,
               kOpsParam, "group_list must have shape ", indexed ? "[G, 2]" : "[G]", ", but has ",
               numbers.sym_sizes());
    division.entries = numbers.sym_size(0).guard_int(__FILE__, __LINE__);
    if (!call.is_meta()) list = read_indices(numbers);
  }
  return multiply(call, {a, output.storage}, division, list);
}

Tensors grouped_matmul_list(const Call& call, const args::GroupedMatmul& a) {
  check_given_lists(call, a);
  check_none(call, a.per_token_scale);
  Grouping::Arguments division{a.x,     a.weight, a.split_item.value_or(0),
                               kByRows, kTotals,  std::nullopt};
  std::optional<Indices> list;
  if (const at::IntArrayRef ends = a.group_ends; !ends.empty()) {
    list = ends.vec();
    division.entries = std::ssize(ends);
  }
  return multiply(call, {a, a.output_type.value_or(a.x[0].scalar_type())}, division, list);
}

}  // namespace foothill::ops::experts
