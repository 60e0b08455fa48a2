// Activations followed by static quantisation, or by a scale for each row.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/convert.h"
#include "ops/framework/bounds.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/row_groups.h"
#include "ops/framework/rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant_activation/operators.h"
#include "ops/npu/quant_activation/swiglu.h"

namespace foothill::ops::quant_activation {
namespace {

// An optional parameter has a row or a single value for each group.
void check_by_group(const Call& call, const Argument& values, const c10::SymInt& groups,
                    const c10::SymInt& columns) {
  if (!values.defined()) return;
  const bool fits =
      values.dim() == 1
          ? values.sym_size(0) == groups || (groups == 1 && values.sym_size(0) == columns)
          : values.dim() == 2 && values.sym_size(0) == groups &&
                (values.sym_size(1) == columns || values.sym_size(1) == 1);
  call.check(fits, kOpsParam, values.name, " must have shape [", groups, ", ", columns, "] or [",
             groups, "], but has ", values.sym_sizes());
}

// Such a parameter, with a whole float32 row for each group.
class ByGroup {
 public:
  ByGroup(const Tensor& values, const RowGroups& groups, int64_t columns) : columns_(columns) {
    if (!values.defined()) return;
    values_ = values.to(at::kFloat);
    if (values.numel() != groups.count() * columns) {
      values_ = values_.reshape({groups.count(), 1}).expand({-1, columns});
    }
    values_ = values_.contiguous();
    first_ = values_.const_data_ptr<float>();
  }

  const float* operator[](int64_t group) const {
    return first_ == nullptr ? nullptr : first_ + group * columns_;
  }

 private:
  Tensor values_;
  const float* first_ = nullptr;
  int64_t columns_;
};

// The rows of npu_dequant_swiglu_quant's x, as they go into the activation.
class DequantizedRows {
 public:
  DequantizedRows(const args::DequantSwigluQuant& a, const RowGroups& groups)
      : x_(a.x.contiguous()),
        length_(a.x.size(-1)),
        sums_(x_.scalar_type() == at::kInt ? read_codes(x_, encoding_of(at::kInt))
                                           : kernels::CodeInput()),
        floats_(x_.is_floating_point() ? read(x_) : kernels::Input()),
        bias_comes_first_(a.bias.defined() && !a.bias.is_floating_point()),
        bias_(a.bias, groups, length_),
        weight_scale_(a.weight_scale, groups, length_),
        activation_scale_(floats_of(a.activation_scale, 1)) {}

  void read_row(int64_t row, int64_t group, float* to) const {
    floats_ ? kernels::convert(floats_ + row * length_, {to}, length_)
            : kernels::decode(sums_ + row * length_, {to}, length_);
    const auto apply = [&](const float* scale, const float* offset, int64_t channels) {
      kernels::scale_and_shift(to, {scale, offset, channels}, length_);
    };
    if (bias_comes_first_) apply(nullptr, bias_[group], length_);
    apply(weight_scale_[group], nullptr, length_);
    if (!activation_scale_.empty()) apply(&activation_scale_[row], nullptr, 1);
    if (!bias_comes_first_) apply(nullptr, bias_[group], length_);
  }

  // Without groups.
  Tensor all(const Call& call) const {
    Tensor values = call.empty(x_.sizes(), at::kFloat);
    auto* to = values.mutable_data_ptr<float>();
    for_each_row(x_.numel() / length_, length_,
                 [&](int64_t row, float* /*scratch*/) { read_row(row, 0, to + row * length_); });
    return values;
  }

 private:
  Tensor x_;
  int64_t length_;
  kernels::CodeInput sums_;
  kernels::Input floats_;
  bool bias_comes_first_;
  ByGroup bias_;
  ByGroup weight_scale_;
  std::vector<float> activation_scale_;
};

// How the activated rows become codes.
struct RowQuantization {
  Encoding to;
  bool dynamic;
  Argument scale;   // Multiplies if dynamic.
  Argument offset;  // Unused if dynamic.
  Scaling scaling = Scaling::kMultiply;
  Rounding rounding = Rounding::kNearest;
};

Quantized empty_results(const Call& call, const RowQuantization& how, c10::SymIntArrayRef sizes,
                        const c10::SymInt& groups) {
  check_by_group(call, how.scale, groups, sizes.back());
  check_by_group(call, how.offset, groups, sizes.back());
  return {empty_codes(call, sizes, how.to),
          call.empty(sizes.slice(0, sizes.size() - 1), at::kFloat)};
}

// activate(row, group, y, spare) leaves a row in y, and may use twice as many spare floats.
template <class Activate>
void fill_results(const Quantized& results, const RowQuantization& how, const RowGroups& groups,
                  const Activate& activate) {
  const int64_t rows = results.scales.numel();
  const int64_t length = results.codes.size(-1) * how.to.values_per_element();
  auto* scales = results.scales.mutable_data_ptr<float>();
  std::fill_n(scales, rows, 0);
  if (results.codes.numel() == 0) return;
  const kernels::CodeOutput bytes = write_codes(results.codes, how.to);
  std::fill((bytes + groups.covered_rows() * length).data, (bytes + rows * length).data, 0);

  const CodeRows codes(results.codes, how.to, length, how.rounding);
  const ByGroup scale(how.scale, groups, length);
  const ByGroup offset(how.offset, groups, length);
  for_each_row(groups.covered_rows(), 3 * length, [&](int64_t row, float* y) {
    const int64_t group = groups.group_of(row);
    activate(row, group, y, y + length);
    if (how.dynamic) {
      scales[row] = codes.quantize_dynamically(row, y, scale[group]);
    } else {
      codes.quantize(row, y, scale[group], offset[group], how.scaling);
    }
  });
}

void fill_with_swiglu(const Quantized& results, const RowQuantization& how, const RowGroups& groups,
                      const Tensor& x, const ClampedSwiglu& form) {
  const RowView halves(x, x.dim() - 1);
  const int64_t length = x.size(-1) / 2;
  fill_results(results, how, groups, [&](int64_t row, int64_t /*group*/, float* y, float* spare) {
    kernels::convert(halves.rows()[row], {spare}, 2 * length);
    kernels::clamped_swiglu(form, spare, y, length);
  });
}

RowQuantization quantization_of(const Call& call, const args::DequantSwigluQuant& a) {
  constexpr std::array kRoundings{Rounding::kNearest, Rounding::kTiesAway, Rounding::kDown,
                                  Rounding::kUp, Rounding::kTowardZero};
  Encoding to = a.dst_type ? target_named(call, "dst_type", *a.dst_type) : kInt8;
  call.check(to == kInt8 || to.is_float8() || to.is_float4(), kOpsType,
             "dst_type must be int8, or a float type of 4 or 8 bits, but got ", to.name());
  if (to.is_float4()) to.storage = at::kByte;
  Rounding rounding = kRoundings.at(a.round_mode.value_or(0));
  if (to.is(Code::kHiFloat8)) {
    call.check(a.round_mode.value_or(0) <= 1, kOpsParam, "hifloat8 rounds only to nearest");
    rounding = Rounding::kNearest;
  }
  return {to, a.quant_mode == 1, a.quant_scale, a.quant_offset, Scaling::kDivide, rounding};
}

}  // namespace

TwoTensors dequant_swiglu_quant(const Call& call, const args::DequantSwigluQuant& a) {
  const int64_t dim = a.activate_dim.value_or(-1);
  const c10::SymDimVector sizes = halved_sizes(call, a.x, dim);
  const bool along_rows = dim == -1 || dim == a.x.dim() - 1;
  call.check(along_rows || !a.group_index.defined(), kOpsParam,
             "with group_index, activate_dim must be the last, but got ", dim);
  const ClampedSwiglu form =
      swiglu_form(call, a.swiglu_mode, a.activate_left, a.clamp_limit, a.glu_alpha, a.glu_bias);
  const c10::SymInt group_count = RowGroups::count_in(call, a.group_index);
  check_by_group(call, a.weight_scale, group_count, a.x.sym_size(-1));
  check_by_group(call, a.bias, group_count, a.x.sym_size(-1));
  if (a.activation_scale.defined()) {
    c10::SymDimVector leading(a.x.sym_sizes().slice(0, a.x.dim() - 1));
    if (a.activation_scale.dim() == a.x.dim()) leading.push_back(1);
    call.check_shape(a.activation_scale, leading);
  }
  const RowQuantization how = quantization_of(call, a);
  const Quantized results = empty_results(call, how, sizes, group_count);
  if (call.is_meta()) return {results.codes, results.scales};

  const RowGroups groups(call, a.group_index, results.scales.numel(), RowGroups::kCounts);
  if (a.x.numel() == 0) return {results.codes, results.scales.zero_()};
  const DequantizedRows x(a, groups);
  const int64_t length = a.x.size(-1) / 2;
  if (along_rows) {
    fill_results(results, how, groups, [&](int64_t row, int64_t group, float* y, float* spare) {
      x.read_row(row, group, spare);
      kernels::clamped_swiglu(form, spare, y, length);
    });
  } else {
    fill_with_swiglu(results, how, groups, with_halves_last(x.all(call), dim, form), form);
  }
  return {results.codes, results.scales};
}

TwoTensors swiglu_quant(const Call& call, const args::SwigluQuant& a) {
  const at::ScalarType dst_type = a.dst_type.value_or(at::kChar);
  call.check(dst_type == at::kChar || dst_type == at::kQUInt4x2, kOpsType,
             "dst_type must be int8 or quint4x2, but got ", dtype_name(dst_type));
  const Encoding to = dst_type == at::kChar ? kInt8 : Encoding{at::kChar, Code::kInt4};
  const RowQuantization how{to, a.quant_mode == 1, a.smooth_scales, a.offsets};
  const Quantized results =
      empty_results(call, how, halved_sizes(call, a.x), RowGroups::count_in(call, a.group_index));
  if (call.is_meta()) return {results.codes, results.scales};

  const RowGroups groups(call, a.group_index, results.scales.numel(),
                         a.group_list_type == 0 ? RowGroups::kEnds : RowGroups::kCounts);
  fill_with_swiglu(results, how, groups, a.x, plain_swiglu(a.activate_left));
  if (how.dynamic) {
    std::for_each_n(results.scales.mutable_data_ptr<float>(), groups.covered_rows(),
                    [](float& scale) { scale = 1 / scale; });
  }
  return {results.codes, results.scales};
}

TwoTensors gelu_quant(const Call& call, const args::GeluQuant& a) {
  const bool dynamic = a.quant_mode == "dynamic";
  check_least_rank(call, a.self, 1);
  if (!dynamic) call.check_given(a.input_scale);
  const Encoding to = narrow_target(call, "dst_type", a.dst_type);
  call.check(to.bits() == 8, kOpsType, "dst_type cannot be ", to.name());
  const RowQuantization how{to,
                            dynamic,
                            a.input_scale,
                            a.input_offset,
                            Scaling::kMultiply,
                            rounding_named(call, a.round_mode, to)};
  const Quantized results = empty_results(call, how, a.self.sym_sizes(), 1);
  if (!call.is_meta()) {
    const auto gelu =
        a.approximate == "tanh" ? kernels::Activation::kTanhGelu : kernels::Activation::kErfGelu;
    const RowView x(a.self, a.self.dim() - 1);
    const int64_t length = a.self.size(-1);
    const RowGroups all(call, {"", Tensor()}, results.scales.numel(), RowGroups::kAllEnds);
    fill_results(results, how, all, [&](int64_t row, int64_t /*group*/, float* y, float* spare) {
      kernels::convert(x.rows()[row], {spare}, length);
      kernels::activate(gelu, {1, length}, {{spare}}, {y}, {});
    });
  }
  return {results.codes, dynamic ? results.scales : Tensor()};
}

}  // namespace foothill::ops::quant_activation
