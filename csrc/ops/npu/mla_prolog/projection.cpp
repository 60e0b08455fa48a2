#include "ops/npu/mla_prolog/projection.h"

#include "kernels/qgemm/matmul.h"
#include "ops/framework/experts/row_quantizer.h"
#include "ops/framework/matrices.h"
#include "ops/framework/quantized_weight.h"
#include "ops/framework/scales.h"

namespace foothill::ops::mla_prolog {
namespace {

// A prepacked weight would be float32, and so forgo the processor's products of bfloat16.
void multiply(const kernels::MatmulShape& shape, const Tensor& a, const Tensor& b,
              const Tensor& c) {
  kernels::matmul(shape, read_matrices(a), read_matrices(b), kernels::Epilogue{write_matrices(c)},
                  torch_threads());
}

Tensor dequantized(const Call& call, const Factor& x) {
  const Tensor codes = x.values.contiguous();
  Tensor values = call.empty(codes.sizes(), at::kFloat);
  kernels::decode(read_codes(codes, x.encoding), write(values), values.numel(), torch_threads());
  const Tensor scale = x.scale.to(at::kFloat).reshape({values.size(0), -1, 1});
  values.view({values.size(0), scale.size(1), -1}).mul_(scale);
  return values;
}

}  // namespace

Factor quantized_factor(const Call& call, const Tensor& rows, const Encoding& encoding,
                        bool microscaled) {
  const auto [codes, scale] =
      RowQuantizer{encoding, microscaled ? Scales::kMx : Scales::kRows}(call, rows);
  if (!microscaled) return {codes, encoding, scale.unsqueeze(1)};
  return {codes, encoding, scale.narrow(1, 0, rows.size(1) / kMxBlock).view(at::kFloat8_e8m0fnu)};
}

Tensor project_int8(const Call& call, const Factor& x, const void* weight, int64_t columns,
                    const Tensor& scale, const Tensor& bias) {
  const Tensor codes = x.values.contiguous();
  const Tensor addends = dense(bias);
  const std::vector<float> scales = floats_of(scale, columns);
  const std::vector<float> row_scales = floats_of(x.scale, codes.size(0));
  Tensor y = call.empty({codes.size(0), columns}, at::kFloat);
  kernels::int8_matmul({.m = codes.size(0),
                        .k = codes.size(1),
                        .n = columns,
                        .a = codes.const_data_ptr<int8_t>(),
                        .packed_b = weight,
                        .bias = data_or_null<int32_t>(addends),
                        .scale = scales.data(),
                        .row_scale = data_or_null(row_scales),
                        .output = write(y),
                        .integer_output = {}},
                       torch_threads());
  return y;
}

Tensor project(const Call& call, const Factor& x, const Factor& weight) {
  const int64_t tokens = x.values.size(0);
  const int64_t k = weight.values.size(0);
  const int64_t n = weight.values.size(1);
  if (!weight.encoding.code) {
    Tensor y = call.empty({tokens, n}, at::kFloat);
    multiply({1, tokens, k, n}, x.values, weight.values, y);
    return y;
  }
  const QuantizedWeight codes(call, {"the weight", weight.values}, weight.encoding, k);
  if (weight.encoding == kInt8) {
    return project_int8(call, x, codes.packed(QuantizedWeight::Use::kInteger)->matrix(0), n,
                        weight.scale);
  }
  const auto packed = codes.packed(QuantizedWeight::Use::kWeightOnly);
  const Tensor values = dequantized(call, x);
  const Tensor scale = weight.scale.to(at::kFloat).reshape({n, -1}).t().contiguous();
  Tensor y = call.empty({tokens, n}, at::kFloat);
  kernels::weight_only_matmul({.m = tokens,
                               .k = k,
                               .n = n,
                               .x = read_matrices(values),
                               .packed_weight = packed->matrix(0),
                               .code = weight.encoding.quantized_code(),
                               .group_size = k / scale.size(0),
                               .scale = read(scale),
                               .offset = {},
                               .bias = {},
                               .output = write(y)},
                              torch_threads());
  return y;
}

Tensor absorb(const Call& call, const Tensor& heads, const Tensor& weights) {
  Tensor y = call.empty({heads.size(0), heads.size(1), weights.size(2)}, weights.scalar_type());
  multiply({heads.size(1), heads.size(0), heads.size(2), weights.size(2)},
           heads.to(weights.scalar_type()).transpose(0, 1), weights, y.transpose(0, 1));
  return y;
}

}  // namespace foothill::ops::mla_prolog
