// RMS norm followed by static, dynamic or MX quantisation.
#include <vector>

#include "kernels/norm/row_norm.h"
#include "ops/framework/block_scales.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant_norm/normalized_rows.h"
#include "ops/npu/quant_norm/operators.h"

namespace foothill::ops::quant_norm {
namespace {

Scaling scaling_of(bool div_mode) {
  return div_mode ? Scaling::kDivide : Scaling::kMultiply;
}

// A result that is quantised with given scales.
class StaticResult {
 public:
  StaticResult(const Tensor& codes, const Encoding& to, const Tensor& scale, const Tensor& offset,
               Scaling scaling, int64_t length)
      : rows_(codes, to, length),
        scale_(floats_of(scale, length)),
        offset_(floats_of(offset, length)),
        scaling_(scaling) {}

  void fill(int64_t row, const float* values) const {
    rows_.quantize(row, values, data_or_null(scale_), data_or_null(offset_), scaling_);
  }

 private:
  CodeRows rows_;
  std::vector<float> scale_;
  std::vector<float> offset_;
  Scaling scaling_;
};

// One that gets a scale for each row, or else is left out.
struct DynamicResult {
  DynamicResult(const Call& call, const Tensor& x, const Encoding& to, bool wanted)
      : wanted(wanted),
        codes(wanted ? empty_codes(call, x.sym_sizes(), to)
                     : call.empty(c10::SymIntArrayRef(), to.storage)),
        scales(call.empty(x.sym_sizes().slice(0, wanted ? x.dim() - 1 : 0), at::kFloat)) {
    if (call.is_meta() || (wanted && x.numel() != 0)) return;
    codes.zero_();
    scales.zero_();
  }

  bool wanted;
  Tensor codes;
  Tensor scales;
};

TwoTensors normalize_and_quantize(const Call& call, const args::RmsNormQuant& a, Scaling scaling) {
  const NormalizedRows rows(call, {a.x, {"", Tensor()}, a.gamma, a.beta, a.epsilon});
  check_per_column(call, a.scale, a.gamma);
  check_per_column(call, a.offset, a.gamma);
  // This kernel gives int4 even on the chips whose others cannot.
  const bool int4 = a.dst_dtype && encoding_named(call, "dst_dtype", *a.dst_dtype).is(Code::kInt4);
  const Encoding to = int4 ? kPackedInt4 : narrow_target(call, "dst_dtype", a.dst_dtype);
  const Tensor y = empty_codes(call, a.x.sym_sizes(), to);
  if (!call.is_meta()) {
    const int64_t length = y.numel() == 0 ? 0 : rows.shape().length;
    const StaticResult result(y, to, a.scale, a.offset, scaling, length);
    rows.for_each([&](int64_t row, const float* values) { result.fill(row, values); });
  }
  return {y, rows.rstd_if_training()};
}

FourTensors normalize_and_microscale(const Call& call, const args::RmsNormMx& a) {
  const NormalizedRows rows(call, {a.x, a.addend, a.gamma, a.beta, a.epsilon});
  const Microscaling how = microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg);
  const auto [y, scales] = mx_quantized(call, rows.all(), -1, how);
  return {y, rows.sum(), scales, rows.rstd_if_training()};
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> add_rms_norm_dynamic_quant(
    const Call& call, const args::AddRmsNormDynamicQuant& a) {
  const c10::ArrayRef<bool> mask = a.output_mask;
  call.check(mask.empty() || (mask.size() == 2 && (mask[0] || mask[1])), kOpsParam,
             "output_mask must be two bools, of which at least one is True, but got ", mask);
  const NormalizedRows rows(call, {a.x1, a.x2, a.gamma, a.beta, a.epsilon});
  rows.check_spans_last_axis();
  check_per_column(call, a.smooth_scale1, a.gamma);
  check_per_column(call, a.smooth_scale2, a.gamma);
  const Encoding to = narrow_target(call, "y_dtype", a.y_dtype);
  const bool both_smoothed = a.smooth_scale1.defined() && a.smooth_scale2.defined();
  const DynamicResult first(call, a.x1, to, mask.empty() || mask[0]);
  const DynamicResult second(call, a.x1, to, mask.empty() ? both_smoothed : mask[1]);

  if (!call.is_meta() && a.x1.numel() != 0) {
    const int64_t length = rows.shape().length;
    const auto filler = [&](const DynamicResult& result, const Tensor& smooth_scale) {
      return [wanted = result.wanted, codes = CodeRows(result.codes, to, length),
              scales = result.scales.mutable_data_ptr<float>(),
              smooth = floats_of(smooth_scale, length)](int64_t row, const float* values) {
        if (wanted) scales[row] = codes.quantize_dynamically(row, values, data_or_null(smooth));
      };
    };
    const auto fill_first = filler(first, a.smooth_scale1);
    const auto fill_second = filler(second, a.smooth_scale2);
    rows.for_each([&](int64_t row, const float* values) {
      fill_first(row, values);
      fill_second(row, values);
    });
  }
  return {first.codes, second.codes, rows.sum(), first.scales, second.scales};
}

ThreeTensors add_rms_norm_quant(const Call& call, const args::AddRmsNormQuant& a) {
  const NormalizedRows rows(call, {a.x1, a.x2, a.gamma, a.beta, a.epsilon});
  for (const Argument* values : {&a.scales1, &a.zero_points1, &a.scales2, &a.zero_points2}) {
    check_per_column(call, *values, a.gamma);
  }
  const Encoding to = narrow_target(call, "dst_type", a.dst_type);
  call.check(to.bits() == 8, kOpsType, "dst_type cannot be ", to.name());
  const Tensor y1 = empty_codes(call, a.x1.sym_sizes(), to);
  const Tensor y2 = call.empty_like(y1);
  if (call.is_meta() || y1.numel() == 0) return {y1, y2, rows.sum()};

  const int64_t length = rows.shape().length;
  const StaticResult first(y1, to, a.scales1, a.zero_points1, scaling_of(a.div_mode), length);
  const StaticResult second(y2, to, a.scales2, a.zero_points2, scaling_of(a.div_mode), length);
  rows.for_each([&](int64_t row, const float* values) {
    first.fill(row, values);
    second.fill(row, values);
  });
  return {y1, y2, rows.sum()};
}

Tensor rms_norm_quant(const Call& call, const args::RmsNormQuant& a) {
  return std::get<0>(normalize_and_quantize(call, a, Scaling::kDivide));
}

TwoTensors rms_norm_quant_v2(const Call& call, const args::RmsNormQuant& a) {
  return normalize_and_quantize(call, a, scaling_of(a.div_mode));
}

void quant_rms_norm(const Call& call, const args::RmsNormQuant& a) {
  call.check_shape(a.output, a.x.sym_sizes());
  a.output.copy_(rms_norm_quant(call, a));
}

ThreeTensors rms_norm_dynamic_mx_quant(const Call& call, const args::RmsNormMx& a) {
  const auto [y, sum, scales, rstd] = normalize_and_microscale(call, a);
  return {y, scales, rstd};
}

FourTensors add_rms_norm_dynamic_mx_quant(const Call& call, const args::RmsNormMx& a) {
  return normalize_and_microscale(call, a);
}

TwoTensors rms_norm_backward_quant(const Call& call, const args::RmsNormBackwardQuant& a) {
  const int64_t first = first_normalized_dim(call, a.x, a.gamma);
  call.check_like(a.dy, a.x);
  const c10::SymIntArrayRef leading = a.x.sym_sizes().slice(0, first);
  call.check(a.rstd.sym_numel() == c10::multiply_integers(leading), kOpsParam,
             "rstd must have one value for each of the ", leading, " rows, but got shape ",
             a.rstd.sym_sizes());
  check_per_column(call, a.scale_x, a.gamma);
  check_per_column(call, a.offset_x, a.gamma);
  const Encoding to = narrow_target(call, "dst_type", a.dst_type);
  const Tensor codes = empty_codes(call, a.x.sym_sizes(), to);
  const Tensor dgamma = call.empty(a.gamma.sym_sizes(), at::kFloat);
  if (call.is_meta()) return {codes, dgamma};
  if (codes.numel() == 0) return {codes, dgamma.zero_()};

  const kernels::RowShape shape = row_shape(a.x, first);
  const Tensor dx = call.empty_like(a.x);
  kernels::row_norm_backward(
      {shape, false, RowView(a.x, first).rows(), {}, Float32Array(a.gamma).data()},
      {.dy = RowView(a.dy, first).rows(),
       .rstd = Float32Array(a.rstd).data(),
       .dx = write(dx),
       .dgamma = write(dgamma).as<float>()},
      torch_threads());
  const std::vector<float> scale = floats_of(a.scale_x, shape.length);
  const std::vector<float> offset = floats_of(a.offset_x, shape.length);
  kernels::quantize(read(dx), {scale.data(), data_or_null(offset), shape.length},
                    scaling_of(a.div_mode.value_or(true)), write_codes(codes, to), dx.numel(),
                    torch_threads());
  return {codes, dgamma};
}

}  // namespace foothill::ops::quant_norm
