// npu_weight_quant_batchmatmul: floats by a quantised weight.
#include <algorithm>

#include "chips/rules/quant_matmul.h"
#include "kernels/qgemm/matmul.h"
#include "kernels/quantize/packed_scale.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/scaled_matmul.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant_products/operators.h"

namespace foothill::ops::quant_products {
namespace {

void check_per_column(const Call& call, const Argument& tensor, const c10::SymInt& n,
                      bool may_be_single) {
  const bool is_row = tensor.dim() == 1 || (tensor.dim() == 2 && tensor.sym_size(0) == 1);
  call.check(is_row && (tensor.sym_numel() == n || (may_be_single && tensor.sym_numel() == 1)),
             kOpsParam, tensor.name, " must have shape ", may_be_single ? "[1], " : "", "[", n,
             "] or [1, ", n, "], but has ", tensor.sym_sizes());
}

void check_antiquant(const Call& call, const args::WeightQuantBatchmatmul& a,
                     const c10::SymInt& n) {
  const Argument& scale = a.antiquant_scale;
  const Argument& offset = a.antiquant_offset;
  const int64_t group_size = a.antiquant_group_size;
  const c10::SymInt k = a.x.sym_size(-1);
  call.check_dtype(
      scale, {at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kByte, at::kFloat8_e8m0fnu});
  if (scale.itemsize() == 1) call.require(chips::kNarrowFloats);
  call.require_arithmetic(scale.scalar_type());
  call.check(group_size >= 0, kOpsValue, "antiquant_group_size must not be negative, but got ",
             group_size);
  if (group_size == 0) {
    check_per_column(call, scale, n, /*may_be_single=*/true);
  } else {
    call.check_shape(scale, {(k - 1) / group_size + 1, n});
  }
  if (offset.defined()) call.check_shape(offset, scale.sym_sizes());
}

void check_output_stage(const Call& call, const args::WeightQuantBatchmatmul& a,
                        const c10::SymInt& n) {
  if (a.bias.defined()) check_per_column(call, a.bias, n, /*may_be_single=*/false);
  if (!a.quant_scale.defined()) {
    return call.check(!a.quant_offset.defined(), kOpsParam, "quant_offset needs quant_scale");
  }
  check_per_column(call, a.quant_scale, n, /*may_be_single=*/true);
  if (a.quant_offset.defined()) call.check_shape(a.quant_offset, a.quant_scale.sym_sizes());
}

// A scale or offset with a whole row of floats for each group.
class GroupRows {
 public:
  GroupRows(const Tensor& tensor, int64_t n) : tensor_(dense(tensor)) {
    if (tensor.defined() && (!is_kernel_float(tensor.scalar_type()) || tensor.numel() < n)) {
      converted_ = floats_of(tensor_, n);
      tensor_ = Tensor();
    }
  }

  kernels::Input input() const {
    return converted_.empty() ? read(tensor_) : kernels::Input{converted_.data()};
  }

 private:
  Tensor tensor_;
  std::vector<float> converted_;
};

void check_batches(const Call& call, const Tensor& x, const Tensor& weight) {
  call.check(x.dim() >= 2 && weight.dim() >= 2, kOpsParam,
             "x and weight must have at least 2 dimensions, but have shapes ", x.sym_sizes(),
             " and ", weight.sym_sizes());
  const auto batch_of = [](const Tensor& t) { return t.sym_sizes().slice(0, t.dim() - 2); };
  call.check(weight.dim() == 2 || batch_of(x) == batch_of(weight), kOpsParam,
             "weight must be 2-D or have the batch of x, but their shapes are ", weight.sym_sizes(),
             " and ", x.sym_sizes());
}

void multiply_by_weight(const Call& call, const args::WeightQuantBatchmatmul& a,
                        const QuantizedWeight& weight, Code code, const Tensor& product) {
  const int64_t k = a.x.size(-1);
  const int64_t n = product.size(-1);
  // With one weight, the batches are just more rows.
  const int64_t m = a.weight.dim() == 2 ? product.numel() / n : a.x.size(-2);
  const Tensor x = a.x.dim() == 2 ? Tensor(a.x) : a.x.flatten(0, -2);
  const auto packed = weight.packed(QuantizedWeight::Use::kWeightOnly);
  const bool microscaled = a.antiquant_scale.itemsize() == 1;
  const GroupRows scale(
      microscaled ? scale_values(call, a.antiquant_scale) : Tensor(a.antiquant_scale), n);
  const GroupRows offset(a.antiquant_offset, n);
  const Tensor bias = dense(a.bias);
  const kernels::Output output = write(product);
  for (int64_t row = 0; row < x.size(0); row += m) {
    kernels::weight_only_matmul(
        {.m = m,
         .k = k,
         .n = n,
         .x = {read(x) + row * x.stride(0), x.stride(0), x.stride(1)},
         .packed_weight = packed->matrix(row / m),
         .code = code,
         .group_size = a.antiquant_group_size == 0 ? k : std::min(a.antiquant_group_size, k),
         .scale = scale.input(),
         .offset = offset.input(),
         .bias = read(bias),
         .output = output + row * n},
        torch_threads());
  }
}

void requantize(const args::WeightQuantBatchmatmul& a, const Tensor& product, const Tensor& y) {
  const int64_t n = y.size(-1);
  std::vector<float> scales = floats_of(a.quant_scale, n);
  std::vector<float> offsets = offsets_of(a.quant_scale, a.quant_offset, n);
  // The card packs such a scale first, which truncates it and rounds the offset.
  if (a.quant_scale.scalar_type() == at::kFloat) {
    for (float& value : scales) value = kernels::scale_of(kernels::pack_scale(value));
    for (float& value : offsets) value = kernels::offset_of(kernels::pack_scale(1, value));
  }
  kernels::quantize(read(product), {scales.data(), data_or_null(offsets), n},
                    kernels::Scaling::kMultiply, write_codes(y, kInt8), y.numel(), torch_threads());
}

}  // namespace

Tensor weight_quant_batchmatmul(const Call& call, const args::WeightQuantBatchmatmul& a) {
  check_batches(call, a.x, a.weight);
  const Encoding encoding = weight_encoding(call, a.weight, "weight_dtype", a.weight_dtype);
  const QuantizedWeight weight(call, a.weight, encoding, a.x.sym_size(-1));
  call.refuse_unless(weight.n() > 0 && weight.n() <= 65535, chips::rules::kWeightOnlyColumns,
                     weight.n());
  check_antiquant(call, a, weight.n());
  check_output_stage(call, a, weight.n());
  const bool requantizes = a.quant_scale.defined();
  c10::SymDimVector sizes(a.x.sym_sizes().begin(), a.x.sym_sizes().end());
  sizes.back() = weight.n();
  Tensor y = call.empty(sizes, requantizes ? at::kChar : a.x.scalar_type());
  if (call.is_meta() || y.numel() == 0) return y;

  const Tensor product = requantizes ? call.empty(sizes, at::kFloat) : y;
  multiply_by_weight(call, a, weight, encoding.quantized_code(), product);
  if (requantizes) requantize(a, product, y);
  return y;
}

}  // namespace foothill::ops::quant_products
