#include "ops/npu/quant_products/channel_matmul.h"

#include <algorithm>
#include <vector>

#include "kernels/qgemm/matmul.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/scaled_matmul.h"
#include "ops/framework/scales.h"

namespace foothill::ops::quant_products {
namespace {

c10::SymDimVector infer_sizes(const Call& call, const ChannelMatmul& a, const c10::SymInt& n) {
  c10::SymDimVector sizes = product_batch(call, a.x1, a.x2);
  const c10::SymInt m = a.x1.sym_size(-2);
  const auto check_shape = [&](const Argument& tensor,
                               std::initializer_list<c10::SymDimVector> shapes) {
    const auto fits = [&](const c10::SymDimVector& shape) {
      return tensor.sym_sizes().equals(shape);
    };
    if (!tensor.defined() || std::ranges::any_of(shapes, fits)) return;
    call.fail(kOpsParam, tensor.name, " must have shape ", c10::SymIntArrayRef(*shapes.begin()),
              ", but has ", tensor.sym_sizes());
  };
  if (a.has_groups()) {
    const c10::SymInt groups = a.scale.sym_size(0);
    check_shape(a.scale, {{groups.max(1), n}});
    check_shape(a.offset, {{groups, n}});
    check_shape(a.pertoken_scale, {{m}, {m, 1}});
  } else {
    check_shape(a.scale, {{n}, {1}});
    check_shape(a.offset, {{n}, {1}});
    // 8-bit floats may have one scale for all of x1.
    check_shape(a.pertoken_scale, {{m}, {a.x1_encoding.is_float8() ? c10::SymInt(1) : m}});
  }
  sizes.append({m, n});
  check_bias_shape(call, a.bias, sizes);
  return sizes;
}

// Calls body(batch, x1's matrix, x2's matrix, threads) for each matrix of the result.
template <class Body>
void for_each_matrix(const ChannelMatmul& a, const Tensor& y, const Body& body) {
  const kernels::Threads threads = torch_threads();
  const int64_t batches = y.numel() / (y.size(-2) * y.size(-1));
  const bool across = batches >= 4 * threads.count();
  const int64_t grain = (1 << 18) / (y.numel() / batches * (a.x1.size(-1) + 1));
  (across ? threads : kernels::Threads()).split(batches, grain, [&](int64_t begin, int64_t end) {
    for (int64_t batch = begin; batch < end; ++batch) {
      body(batch, broadcast_index(a.x1, y, batch), broadcast_index(a.x2, y, batch),
           across ? kernels::Threads() : threads);
    }
  });
}

struct OutputStage {
  std::vector<float> scale;
  std::vector<float> row_scale;
  std::vector<float> addend;  // [n], or [batch, n].
};

OutputStage output_stage(const ChannelMatmul& a, int64_t m, int64_t n) {
  OutputStage stage{floats_of(a.scale, n), floats_of(a.pertoken_scale, m), {}};
  if (a.has_groups()) return {stage.scale, stage.row_scale, floats_of(a.bias, n)};
  std::vector<float> offset =
      a.output == at::kChar ? offsets_of(a.scale, a.offset, n) : floats_of(a.offset, n);
  // The card packs such a scale first, which truncates it and rounds the offset.
  if (a.scale.scalar_type() == at::kFloat && !a.pertoken_scale.defined() &&
      (a.output == at::kChar || a.output == at::kHalf || a.x1_encoding.is_float8())) {
    for (float& value : stage.scale) value = kernels::scale_of(kernels::pack_scale(value));
    for (float& value : offset) value = kernels::offset_of(kernels::pack_scale(1, value));
  }
  if (!a.has_integer_bias()) stage.addend = floats_of(a.bias, n);
  if (stage.addend.empty()) return {stage.scale, stage.row_scale, offset};
  for (size_t i = 0; i < stage.addend.size() && !offset.empty(); ++i)
    stage.addend[i] += offset[i % n];
  return stage;
}

// x1 as float32, each row times its scale if there is one.
Tensor decoded_rows(const Call& call, const ChannelMatmul& a, const std::vector<float>& row_scale) {
  const Tensor codes = a.x1.contiguous();
  Tensor values = call.empty(unpacked_sizes(call, codes, a.x1_encoding), at::kFloat);
  if (values.numel() == 0) return values;
  kernels::dequantize(read_codes(codes, a.x1_encoding),
                      {data_or_null(row_scale), nullptr, values.size(-2), values.size(-1)},
                      write(values), values.numel(), torch_threads());
  return values;
}

void multiply_integers(const Call& call, const ChannelMatmul& a, const QuantizedWeight& weight,
                       const Tensor& y) {
  const Tensor x1 =
      a.x1_encoding.is(Code::kInt8) ? a.x1.contiguous() : decoded_rows(call, a, {}).to(at::kChar);
  const auto packed = weight.packed(QuantizedWeight::Use::kInteger);
  const int64_t k = x1.size(-1);
  const int64_t n = y.size(-1);
  OutputStage stage = output_stage(a, y.size(-2), n);
  const int64_t bias_step = a.bias.defined() && a.bias.dim() == 3 ? n : 0;
  // With one weight and one bias, the batches are just more rows.
  const bool folded = a.x2.dim() == 2 && bias_step == 0;
  const int64_t m = folded ? y.numel() / n : y.size(-2);
  for (int64_t row = y.size(-2); row < m && !stage.row_scale.empty(); ++row) {
    stage.row_scale.push_back(stage.row_scale[row - y.size(-2)]);
  }
  const Tensor bias = a.has_integer_bias() ? a.bias.contiguous() : Tensor();
  const bool floats = is_kernel_float(a.output);
  const kernels::Output output = floats ? write(y) : kernels::Output();
  const kernels::CodeOutput integers =
      floats ? kernels::CodeOutput() : write_codes(y, encoding_of(a.output));
  const auto multiply = [&](int64_t batch, int64_t left, int64_t right,
                            const kernels::Threads& threads) {
    kernels::int8_matmul(
        {.m = m,
         .k = k,
         .n = n,
         .a = x1.const_data_ptr<int8_t>() + left * m * k,
         .packed_b = packed->matrix(right),
         .bias = bias.defined() ? bias.const_data_ptr<int32_t>() + batch * bias_step : nullptr,
         .scale = stage.scale.data(),
         .row_scale = data_or_null(stage.row_scale),
         .addend = stage.addend.empty() ? nullptr : &stage.addend[batch * n % stage.addend.size()],
         .output = floats ? output + batch * m * n : output,
         .integer_output = floats ? integers : integers + batch * m * n},
        threads);
  };
  folded ? multiply(0, 0, 0, torch_threads()) : for_each_matrix(a, y, multiply);
}

void multiply_floats(const Call& call, const ChannelMatmul& a, const QuantizedWeight& weight,
                     int64_t group_size, const Tensor& y) {
  const int64_t m = y.size(-2);
  const int64_t n = y.size(-1);
  const OutputStage stage = output_stage(a, m, n);
  const Tensor x1 = decoded_rows(call, a, stage.row_scale);
  const int64_t k = x1.size(-1);
  const int64_t groups = a.has_groups() ? a.scale.size(0) : 1;
  group_size = group_size == 0 ? kernels::divide_up(k, groups) : std::min(group_size, k);
  call.check(k == 0 || kernels::divide_up(k, group_size) == groups, kOpsParam, "scale has ", groups,
             " rows, which does not suit k = ", k, " in groups of ", group_size);
  const auto packed = weight.packed(QuantizedWeight::Use::kWeightOnly);
  const Tensor offset = a.has_groups() ? dense(a.offset) : Tensor();
  const kernels::Output output = write(y);
  for_each_matrix(
      a, y, [&](int64_t batch, int64_t left, int64_t right, const kernels::Threads& threads) {
        kernels::weight_only_matmul(
            {.m = m,
             .k = k,
             .n = n,
             .x = {read(x1) + left * m * k, k},
             .packed_weight = packed->matrix(right),
             .code = a.x2_encoding.quantized_code(),
             .group_size = group_size,
             .scale = {stage.scale.data()},
             .offset = read(offset),
             .bias = {stage.addend.empty() ? nullptr
                                           : &stage.addend[batch * n % stage.addend.size()]},
             .output = output + batch * m * n},
            threads);
      });
}

}  // namespace

void check_bias_shape(const Call& call, const Argument& bias, c10::SymIntArrayRef result) {
  if (!bias.defined()) return;
  c10::SymDimVector shape{result.back()};
  if (bias.dim() == 2 && result.size() == 2) shape = {1, result.back()};
  if (bias.dim() == 3 && result.size() == 3) shape = {result[0], 1, result.back()};
  call.check(bias.sym_sizes().equals(shape), kOpsParam, "bias must have shape ",
             c10::SymIntArrayRef(shape), ", but has ", bias.sym_sizes());
}

Tensor channel_matmul(const Call& call, const ChannelMatmul& a, int64_t group_size) {
  product_batch(call, a.x1, a.x2);
  const QuantizedWeight weight(call, a.x2, a.x2_encoding,
                               a.x1.sym_size(-1) * a.x1_encoding.values_per_element());
  Tensor y = call.empty(infer_sizes(call, a, weight.n()), a.output);
  if (call.is_meta() || y.numel() == 0) return y;
  a.sums_integers() ? multiply_integers(call, a, weight, y)
                    : multiply_floats(call, a, weight, group_size, y);
  return y;
}

}  // namespace foothill::ops::quant_products
