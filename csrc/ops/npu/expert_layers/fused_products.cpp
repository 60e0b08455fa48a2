// Grouped products that are fused with the step before or after them.
#include <vector>

#include "ops/framework/experts/product.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/expert_layers/operators.h"

namespace foothill::ops::expert_layers {
namespace {

RowGroups::Listing listing_of(int64_t group_list_type) {
  return group_list_type == 1 ? RowGroups::kCounts : RowGroups::kEnds;
}

// Adds the product of each stretch of k to its matrix of `sums`.
void accumulate(const Call& call, const Product& whole, const Argument& group_list,
                RowGroups::Listing listing, const Argument& sums) {
  const c10::SymDimVector sizes{group_list.sym_size(0), whole.x.codes.sym_size(0),
                                whole.weight.codes.sym_size(1)};
  const c10::SymInt matrix = sizes[1] * sizes[2];
  call.check(matrix == 0 ? sums.sym_numel() == 0
                         : sums.sym_numel() % matrix == 0 && sums.sym_numel() / matrix == sizes[0],
             kOpsParam, "self must have the elements of ", c10::SymIntArrayRef(sizes),
             ", but has shape ", sums.sym_sizes());
  if (call.is_meta()) return;

  const RowGroups groups(call, group_list, whole.x.codes.size(1), listing);
  const Tensor products = call.empty(sizes, at::kFloat);
  for (int64_t group = 0; group < groups.count(); ++group) {
    const int64_t begin = groups.begin(group);
    whole.of_depth(group, begin, groups.end(group) - begin).write(call, products[group]);
  }
  sums.add_(products.view(sums.sizes()));
}

}  // namespace

Tensor grouped_matmul_finalize_routing(const Call& call,
                                       const args::GroupedMatmulFinalizeRouting& a) {
  call.check(a.dtype.value_or(at::kFloat) == at::kFloat, kOpsParam,
             "dtype must be float32, but got ", dtype_name(a.dtype.value_or(at::kFloat)));
  Product product{
      operand_of(call, a.x, a.pertoken_scale, {"x_dtype", a.x_dtype},
                 {"pertoken_scale_dtype", a.pertoken_scale_dtype}),
      operand_of(call, a.w, a.scale, {"w_dtype", a.w_dtype}, {"scale_dtype", a.scale_dtype}),
      a.bias, a.offset};
  call.check(product.x.encoding.code.has_value(), kOpsType, "x must be quantised, but is ",
             product.x.encoding.name());
  if (product.weight.encoding.is(Code::kInt4)) std::swap(product.bias, product.assist);
  const c10::SymInt n = product.check_stacked(call);
  const c10::SymInt m = a.x.sym_size(0);
  call.check_shape(a.group_list, {a.w.sym_size(0)});
  if (a.logit.defined()) call.check_shape(a.logit, {m});
  if (a.row_index.defined()) call.check_shape(a.row_index, {m});
  check_range(call, "output_bs", a.output_bs.value_or(0), 0, INT32_MAX);
  const c10::SymInt tokens =
      a.output_bs.value_or(0) == 0 ? m : c10::SymInt(a.output_bs.value_or(0));
  call.check(a.row_index.defined() || tokens == m, kOpsParam, "an output_bs of ", tokens, " for ",
             m, " rows needs row_index");
  const int64_t first_shared = a.shared_input_offset.value_or(0);
  if (a.shared_input.defined()) {
    check_matrix(call, a.shared_input);
    call.check_shape(a.shared_input, {a.shared_input.sym_size(0), n});
    call.check(first_shared >= 0 && first_shared <= tokens - a.shared_input.sym_size(0), kOpsValue,
               "shared_input of ", a.shared_input.sym_size(0), " rows at shared_input_offset ",
               first_shared, " must lie within the ", tokens, " rows of the result");
  }
  Tensor y = call.empty({tokens, n}, at::kFloat);
  if (call.is_meta()) return y;

  const RowGroups groups(call, a.group_list, a.x.size(0),
                         listing_of(a.group_list_type.value_or(1)));
  const int64_t used = groups.covered_rows();
  const Indices owners =
      a.row_index.defined()
          ? read_indices(call, {a.row_index.name, a.row_index.narrow(0, 0, used)}, 0, y.size(0) - 1)
          : Indices();
  const std::vector<float> weights = floats_of(a.logit, 1);
  kernels::RowMix by_row;
  for (int64_t row = 0; row < used; ++row) {
    by_row.terms.push_back(
        {owners.empty() ? row : owners[row], weights.empty() ? 1 : weights[row]});
    by_row.end_row();
  }
  const Tensor rows = call.empty({used, y.size(1)}, at::kFloat);
  multiply_groups(call, product, groups, rows);
  if (y.numel() == 0) return y;
  mix_rows(by_row.transposed(y.size(0)), rows, y);
  if (a.shared_input.defined()) {
    y.narrow(0, first_shared, a.shared_input.size(0))
        .add_(a.shared_input.to(at::kFloat).mul(a.shared_input_weight.value_or(1)));
  }
  return y;
}

Tensor quant_grouped_matmul_dequant(const Call& call, const args::QuantGroupedMatmulDequant& a) {
  check_matrix(call, a.x);
  call.check(a.quantized_weight.dim() == 3, kOpsParam,
             "quantized_weight must be [experts, N, K], but has shape ",
             a.quantized_weight.sym_sizes());
  call.check_shape(a.weight_scale, a.quantized_weight.sym_sizes().slice(0, 2));
  call.check_shape(a.group_list, {a.quantized_weight.sym_size(0)});
  if (a.smooth_scale.defined()) call.check_shape(a.smooth_scale, {a.x.sym_size(1)});
  const bool one_scale = a.quant_mode == "pertensor";
  if (one_scale || a.x_scale.defined())
    call.check_shape(a.x_scale, {one_scale ? 1 : a.x.sym_size(0)});

  const Tensor values =
      a.smooth_scale.defined() ? a.x.to(at::kFloat).mul_(a.smooth_scale) : Tensor(a.x);
  const Quantized x =
      a.x_scale.defined()
          ? Quantized{encoded(call, values.to(at::kFloat).div(a.x_scale.unsqueeze(1)), kInt8),
                      a.x_scale}
          : quantized_rows(call, values, kInt8, largest(Code::kInt8));
  const Product product{
      operand_of(call, {a.x.name, x.codes}, {a.x_scale.name, x.scales}),
      operand_of(call, {a.quantized_weight.name, a.quantized_weight.mT()}, a.weight_scale)};
  Tensor y = call.empty({a.x.sym_size(0), product.check_stacked(call)}, a.x.scalar_type());
  if (!call.is_meta())
    multiply_groups(call, product, {call, a.group_list, y.size(0), RowGroups::kEnds}, y);
  return y;
}

void grouped_matmul_add_in_place(const Call& call, const args::GroupedMatmulAddInPlace& a) {
  check_matrix(call, a.x);
  check_matrix(call, a.weight);
  call.check_dtype(a.weight, {a.x.scalar_type()});
  RowGroups::count_in(call, a.group_list);
  const Product whole{
      operand_of(call, {a.x.name, a.transpose_x ? a.x.t() : Tensor(a.x)}),
      operand_of(call, {a.weight.name, a.transpose_weight ? a.weight.t() : Tensor(a.weight)})};
  whole.check(call);
  accumulate(call, whole, a.group_list, listing_of(a.group_list_type.value_or(0)), a.self);
}

void add_quant_gmm_in_place(const Call& call, const args::AddQuantGmmInPlace& a) {
  call.check(a.group_sizes.empty(), kOpsValue, "group_sizes must be None, but got ",
             at::IntArrayRef(a.group_sizes));
  const Product whole{operand_of(call, a.x1, a.x1_scale, {"x1_dtype", a.x1_dtype},
                                 {"x1_scale_dtype", a.x1_scale_dtype}),
                      operand_of(call, a.x2, a.x2_scale, {"x2_dtype", a.x2_dtype},
                                 {"x2_scale_dtype", a.x2_scale_dtype})};
  whole.check_by_depth(call, RowGroups::count_in(call, a.group_list));
  accumulate(call, whole, a.group_list, listing_of(a.group_list_type.value_or(0)), a.self);
}

}  // namespace foothill::ops::expert_layers
