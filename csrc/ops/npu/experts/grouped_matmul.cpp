// npu_grouped_matmul: a product for each expert, in floats or quantised.
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "chips/rules/experts.h"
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

void activate(Tensor values, int64_t act_type, const Tensor& y) {
  if (act_type == kRelu) values.relu_();
  if (act_type == kTanhGelu) at::gelu_(values, "tanh");
  if (act_type == kFastGelu) values.mul_(values.mul(1.702).sigmoid_());
  if (act_type == kSilu) at::silu_(values);
  y.copy_(values);
}

// `whole` has all of x, and all of the weight tensor that holds the group's.
void multiply_group(const Call& call, const Operands& o, const Grouping& grouping,
                    const Product& whole, const Group& group, const Tensor& y) {
  Product p = grouping.stacked() ? whole.of_expert(group.weight) : whole;
  if (grouping.shares_weight()) {
    p = p.of_depth(group.weight, group.begin, group.size);
  } else if (grouping.shares_x() && grouping.by_depth()) {
    p.x.codes = {"x", p.x.codes.narrow(1, group.begin, group.size)};
    call.check(p.weight.codes.size(0) == group.size, kOpsParam, "group_list gives group ",
               group.weight, " the size ", group.size, ", but its weight has shape ",
               p.weight.codes.sizes());
  } else if (grouping.shares_x()) {
    p = p.of_rows(group.begin, group.size);
  }
  if (o.activation() == kNone) return p.write(call, y);
  const Tensor sums = call.empty(y.sizes(), at::kFloat);
  p.write(call, sums);
  activate(sums, o.activation(), y);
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
  if (o.arithmetic() != Arithmetic::kScaled) check_none(call, o.offset);
  const Grouping grouping(call, division);
  const bool splits_codes = o.arithmetic() == Arithmetic::kScaled && grouping.shares_weight();
  call.check(!grouping.by_depth() || o.arithmetic() == Arithmetic::kFloat || splits_codes, kOpsType,
             "group_type 2 needs floating-point operands, but weight is ",
             dtype_name(o.weight[0].scalar_type()));
  std::vector<Product> products;
  std::vector<c10::SymInt> columns;
  for (size_t i = 0; i < o.weight.size(); ++i) {
    products.push_back(product_of(call, o, i));
    columns.push_back(check_weight(call, o, grouping, products.back(), i));
  }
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
    if (group.size == 0 && !grouping.by_depth()) continue;
    const Tensor part = !grouping.joins_outputs() ? y[group.weight].flatten(0, -2)
                        : grouping.by_depth()     ? y[0][group.weight]
                                                  : y[0].narrow(0, group.begin, group.size);
    multiply_group(call, o, grouping, products[products.size() == 1 ? 0 : group.weight], group,
                   part);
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
  const int64_t type = a.group_type.value_or(kByRows);
  call.check(type == kPairs || type == kByRows || type == kByDepth, kOpsValue,
             "The group type must be -1, 0 or 2, but now is [", type, "]");
  const Encoding output = a.output_dtype ? encoding_named(call, "output_dtype", *a.output_dtype)
                                         : encoding_of(a.x[0].scalar_type());
  call.check(!a.output_dtype || !output.is(Code::kInt4), kOpsType, "output_dtype cannot be int4");
  Grouping::Arguments division{
      a.x,         a.weight, a.split_item.value_or(0), type, a.group_list_type.value_or(kTotals),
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
