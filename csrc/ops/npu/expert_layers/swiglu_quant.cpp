// The first half of quantised experts: their product, SwiGLU, and quantisation for the second.
#include <vector>

#include "chips/rules/expert_layers.h"
#include "kernels/elementwise/activation.h"
#include "ops/framework/experts/product.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/rows.h"
#include "ops/npu/expert_layers/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::expert_layers {
namespace {

bool lies_in_nz(const Tensor& weight) {
  return runtime::has_private_format(weight) && chips::is_nz(runtime::format_of(weight));
}

// [experts, k, n], also from the [experts, n / c0, k / 16, 16, c0] of FRACTAL_NZ.
Argument as_matrices(const Argument& weight) {
  if (weight.dim() != 5) return weight;
  const c10::SymDimVector sizes{weight.sym_size(0), weight.sym_size(2) * weight.sym_size(3),
                                weight.sym_size(1) * weight.sym_size(4)};
  // A view of matrices that were cast to the format shows the card's order, but ours is still
  // theirs.
  const bool was_cast = lies_in_nz(weight) && runtime::layout_of(weight).sizes.size() < 5;
  return {weight.name,
          (was_cast ? Tensor(weight) : weight.permute({0, 2, 3, 1, 4})).reshape_symint(sizes)};
}

// One stacked product, or one for each expert.
struct Experts {
  std::vector<Product> products;

  bool stacked() const { return products.front().weight.codes.dim() != 2; }
  c10::SymInt count() const {
    return stacked() ? products.front().weight.codes.sym_size(0) : std::ssize(products);
  }
  Product operator()(int64_t expert) const {
    return stacked() ? products.front().of_expert(expert) : products[expert];
  }
};

// Gives N.
c10::SymInt check_experts(const Call& call, const Experts& experts, const Argument& group_list) {
  const Product& first = experts.products.front();
  call.check(first.x.encoding.code.has_value(), kOpsType, "x must be quantised, but is ",
             first.x.encoding.name());
  call.check(!experts.stacked() || experts.products.size() == 1, kOpsParam,
             "weight must be one stacked tensor or a list of matrices, but holds ",
             experts.products.size(), " of shape ", first.weight.codes.sym_sizes());
  c10::SymInt n = experts.stacked() ? first.check_stacked(call) : first.check(call);
  for (size_t i = 1; i < experts.products.size(); ++i) {
    const c10::SymInt other = experts.products[i].check(call);
    call.check(other == n, kOpsParam, "the weights must have one N, but got ", n, " and ", other);
  }
  check_scales_by_row(call, first.x);
  call.check_shape(group_list, {experts.count()});
  call.check(n % 2 == 0, kOpsParam, "SwiGLU needs an even N, but got ", n);
  call.refuse_unless(n <= 10240, chips::rules::kSwigluQuantColumns, n);
  return n;
}

// In float32, after the products have been rounded to `dtype`.
Tensor activations(const Call& call, const Experts& experts, const Argument& group_list,
                   RowGroups::Listing listing, at::ScalarType dtype, const Argument& smooth) {
  const c10::SymInt n = check_experts(call, experts, group_list);
  const c10::SymInt rows = experts.products.front().x.codes.sym_size(0);
  if (smooth.defined()) {
    const c10::SymDimVector sizes{experts.count(), n / 2};
    call.check_shape(smooth, c10::SymIntArrayRef(sizes).slice(0, smooth.dim() == 1 ? 1 : 2));
  }
  Tensor gated = call.empty({rows, n / 2}, at::kFloat);
  if (call.is_meta()) return gated;

  const RowGroups groups(call, group_list, gated.size(0), listing);
  if (gated.numel() == 0) return gated;
  const Tensor sums = call.empty({rows, n}, dtype);
  multiply_groups(call, experts, groups, sums);
  const std::vector<Tensor> halves = sums.to(at::kFloat).chunk(2, 1);
  kernels::apply_gate(kernels::Activation::kSilu, row_shape(gated, 1), RowView(halves[0], 1).rows(),
                      RowView(halves[1], 1).rows(), write(gated), {}, torch_threads());
  for (int64_t group = 0; smooth.defined() && group < groups.count(); ++group) {
    groups.slice(gated, group).mul_(smooth[group]);
  }
  return gated;
}

Experts experts_of(const Call& call, const args::GroupedMatmulSwigluQuantV2& a) {
  const size_t count = a.weight.size();
  const size_t assists = a.weight_assist_matrix.size();
  call.check(
      count > 0 && a.weight_scale.size() == count && (assists == 0 || assists == count), kOpsParam,
      "weight_scale and any weight_assist_matrix must have a tensor for each weight, ",
      "and there must be one, but got ", a.weight_scale.size(), " and ", assists, " for ", count);
  const ScaledOperand x =
      operand_of(call, a.x, a.x_scale, {"x_dtype", a.x_dtype}, {"x_scale_dtype", a.x_scale_dtype});
  Experts experts;
  for (size_t i = 0; i < count; ++i) {
    experts.products.push_back(
        {.x = x,
         .weight =
             operand_of(call, as_matrices({a.weight.name, a.weight[i]}),
                        {a.weight_scale.name, a.weight_scale[i]}, {"weight_dtype", a.weight_dtype},
                        {"weight_scale_dtype", a.weight_scale_dtype}),
         .assist = {a.weight_assist_matrix.name,
                    assists == 0 ? Tensor() : a.weight_assist_matrix[i]}});
  }
  return experts;
}

}  // namespace

TwoTensors grouped_matmul_swiglu_quant_v2(const Call& call,
                                          const args::GroupedMatmulSwigluQuantV2& a) {
  constexpr int64_t kPerGroup = 1;
  constexpr int64_t kMicroscaled = 2;
  const Experts experts = experts_of(call, a);
  const ScaledOperand& weight = experts.products.front().weight;
  call.check(a.dequant_mode != kMicroscaled || weight.microscaled, kOpsParam,
             "dequant_mode 2 needs MX scales, but weight_scale is ",
             dtype_name(weight.scale.scalar_type()));
  call.check(a.dequant_mode != kPerGroup || weight.scale.dim() == weight.codes.dim(), kOpsParam,
             "dequant_mode 1 needs scales for groups of rows, but got ", weight.scale.sym_sizes());
  const bool in_nz = call.is_meta() || a.weight[0].dim() == 5 || lies_in_nz(a.weight[0]);
  call.refuse_unless(in_nz || !weight.encoding.is(Code::kInt8), chips::rules::kSwigluQuantNeedsNz,
                     "ND");

  // The defaults, 0 and 1, stand for float32 and int8 whichever of them is given.
  const int64_t sums_number = a.dequant_dtype.value_or(0);
  const int64_t codes_number = a.quant_dtype.value_or(0);
  const auto is_default = [](int64_t number) { return number == 0 || number == 1; };
  const at::ScalarType dtype =
      is_default(sums_number) ? at::kFloat : float_dtype_named(call, "dequant_dtype", sums_number);
  const bool mx = a.quant_mode == kMicroscaled;
  const Encoding to = mx                         ? microscaling_of(call, codes_number, "rint", 0).to
                      : is_default(codes_number) ? kInt8
                                                 : narrow_target(call, "quant_dtype", codes_number);
  const auto listing = a.group_list_type == 1 ? RowGroups::kCounts : RowGroups::kEnds;
  const Tensor gated = activations(call, experts, a.group_list, listing, dtype, a.smooth_scale);
  if (!mx) {
    const auto [codes, scales] = quantized_rows(call, gated, to, largest(to.quantized_code()));
    return {codes, scales};
  }
  const auto [codes, scales] = mx_quantized(call, gated, 1, {to});
  return {to.is(Code::kE2M1) ? codes.view(at::kFloat4_e2m1fn_x2) : codes,
          scales.view(at::kFloat8_e8m0fnu)};
}

ThreeTensors grouped_matmul_swiglu_quant(const Call& call,
                                         const args::GroupedMatmulSwigluQuant& a) {
  const Experts experts{{{.x = operand_of(call, a.x, a.x_scale),
                          .weight = operand_of(call, as_matrices(a.weight), a.weight_scale),
                          .assist = a.bias}}};
  if (!call.is_meta() && a.weight.dim() != 5 && !lies_in_nz(a.weight)) {
    call.record(chips::rules::kSwigluQuantAssumesNz);
  }
  const Tensor gated =
      activations(call, experts, a.group_list, RowGroups::kEnds, at::kFloat, {"", Tensor()});
  const auto [codes, scales] = quantized_rows(call, gated, kInt8, largest(Code::kInt8));
  return {codes, scales, call.empty(at::IntArrayRef(), at::kFloat).zero_()};
}

}  // namespace foothill::ops::expert_layers
