// Quantisation with scales that are measured: for each row, for each column or for all.
#include "kernels/quantize/quantize.h"
#include "ops/framework/bounds.h"
#include "ops/framework/buffers.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/row_groups.h"
#include "ops/framework/rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"

namespace foothill::ops::quant {
namespace {

Encoding check_dynamic(const Call& call, const args::DynamicQuant& a) {
  check_least_rank(call, a.input, 2);
  const Encoding to = narrow_target(call, "dst_type", a.dst_type);
  const std::string_view mode = a.quant_mode;
  call.check(mode == "pertoken" || mode == "perchannel" || mode == "pertensor", kOpsValue,
             "quant_mode must be 'pertoken', 'perchannel' or 'pertensor', but got '", mode, "'");

  c10::SymDimVector smooth_sizes{a.input.sym_size(-1)};
  if (a.group_index.defined()) {
    call.check(a.smooth_scales.defined(), kOpsParam, "group_index needs smooth_scales");
    smooth_sizes.insert(smooth_sizes.begin(), RowGroups::count_in(call, a.group_index));
  } else if (mode == "perchannel" && a.smooth_scales.defined()) {
    smooth_sizes = {a.input.sym_size(-2)};
    if (a.smooth_scales.dim() == 2) smooth_sizes.push_back(1);
  }
  if (a.smooth_scales.defined()) call.check_shape(a.smooth_scales, smooth_sizes);
  return to;
}

// The input times its smoothing, for the cases that the kernel does not fuse.
Tensor smoothed(const args::DynamicQuant& a, const RowGroups& groups) {
  if (!a.smooth_scales.defined()) return a.input;
  Tensor z = a.input.to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  if (!a.group_index.defined()) {
    return z.mul_(a.quant_mode == "perchannel" ? a.smooth_scales.reshape({z.size(-2), 1})
                                               : Tensor(a.smooth_scales));
  }
  const Tensor rows = z.view({-1, z.size(-1)});
  for (int64_t group = 0; group < groups.count(); ++group) {
    groups.slice(rows, group).mul_(a.smooth_scales[group]);
  }
  return z;
}

// Quantises the rows of x into the columns of y. A code takes a byte until it has been transposed.
void quantize_transposed(const Call& call, const Tensor& x, const kernels::DynamicQuantization& job,
                         const Encoding& to, const Tensor& y) {
  const Tensor bytes = call.empty(x.sizes(), at::kChar);
  const bool int4 = to.is(Code::kInt4);
  kernels::quantize_rows(read(x), job, write_codes(bytes, int4 ? kInt8 : to), torch_threads());
  if (int4) {
    const Tensor values = bytes.mT().to(at::kHalf).contiguous();
    kernels::encode(read(values), write_codes(y, to), values.numel(), torch_threads());
  } else {
    y.view(at::kChar).copy_(bytes.mT());
  }
}

ThreeTensors quantize_dynamically(const Call& call, const args::DynamicQuant& a, bool symmetric) {
  const Encoding to = check_dynamic(call, a);
  const float top = target_maximum(call, a.dst_type_max, to);
  const bool per_channel = a.quant_mode == "perchannel";
  c10::SymDimVector sizes(a.input.sym_sizes().begin(), a.input.sym_sizes().end());
  sizes.erase(sizes.end() - (per_channel ? 2 : 1));
  if (a.quant_mode == "pertensor") sizes = {1};
  const Tensor y = call.empty(packed_sizes(call, a.input.sym_sizes(), to), to.storage);
  const Tensor scale = call.empty(sizes, at::kFloat);
  const Tensor offset = symmetric ? Tensor() : call.empty(sizes, at::kFloat);
  if (call.is_meta()) return {y, scale, offset};
  const RowGroups groups(call, a.group_index, row_shape(a.input, a.input.dim() - 1).rows,
                         RowGroups::kAllEnds);
  if (y.numel() == 0) return {y, scale.zero_(), symmetric ? offset : offset.zero_()};

  const bool fused = a.quant_mode == "pertoken" && !a.group_index.defined();
  const Tensor z = fused ? Tensor(a.input) : smoothed(a, groups);
  const Tensor x = (per_channel ? z.mT() : z).contiguous();
  const std::vector<float> smooth =
      fused ? floats_of(a.smooth_scales, x.size(-1)) : std::vector<float>();
  const Code code = to.quantized_code();
  const kernels::DynamicQuantization job{
      .rows = scale.numel(),
      .columns = x.numel() / scale.numel(),
      .smooth = data_or_null(smooth),
      .bottom = a.dst_type_max == 0 ? lowest(code) : -top,
      .top = top,
      .scale = scale.mutable_data_ptr<float>(),
      .offset = symmetric ? nullptr : offset.mutable_data_ptr<float>()};
  per_channel ? quantize_transposed(call, x, job, to, y)
              : kernels::quantize_rows(read(x), job, write_codes(y, to), torch_threads());
  return {y, scale, offset};
}

}  // namespace

TwoTensors dynamic_quant(const Call& call, const args::DynamicQuant& a) {
  const auto [y, scale, offset] = quantize_dynamically(call, a, /*symmetric=*/true);
  return {y, scale};
}

ThreeTensors dynamic_quant_asymmetric(const Call& call, const args::DynamicQuant& a) {
  return quantize_dynamically(call, a, /*symmetric=*/false);
}

}  // namespace foothill::ops::quant
