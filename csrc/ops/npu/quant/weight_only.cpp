// npu_weight_quant_batchmatmul: floats by a quantised weight.
#include <algorithm>

#include "kernels/qgemm/matmul.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/quantized_weight.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"

namespace foothill::ops::quant {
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
  const c10::SymInt k = a.x.sym_size(1);
  call.check(group_size >= 0, kOpsValue, "antiquant_group_size must not be negative, but got ",
             group_size);
  if (group_size == 0) {
    check_per_column(call, scale, n, /*may_be_single=*/true);
  } else {
    call.refuse_unless(group_size % 32 == 0 && k > group_size, kPtaAcl,
                       "antiquant_group_size must be a multiple of 32 below K (", k, "), but got ",
                       group_size);
    call.check_shape(scale, {(k - 1) / group_size + 1, n});
  }
  const bool packed = scale.scalar_type() == at::kLong;
  if (packed) {
    call.refuse_unless(a.x.scalar_type() == at::kHalf && a.weight.scalar_type() == at::kChar &&
                           a.weight.sym_stride(0) == 1 && group_size == 0 &&
                           scale.sym_numel() == n && a.x.sym_size(0) <= 96 && k % 64 == 0 &&
                           n % 64 == 0,
                       kPtaAcl,
                       "an int64 antiquant_scale needs float16 x of at most 96 rows, a "
                       "transposed int8 weight, a scale per channel, and K and N multiples of 64");
  } else {
    call.refuse_other_dtypes(scale.name, scale.scalar_type(), {a.x.scalar_type()});
  }
  if (!offset.defined()) return;
  call.refuse_other_dtypes(offset.name, offset.scalar_type(),
                           {packed ? at::kInt : a.x.scalar_type()});
  call.check_shape(offset, scale.sym_sizes());
}

void check_output_stage(const Call& call, const args::WeightQuantBatchmatmul& a,
                        const c10::SymInt& n) {
  if (a.bias.defined()) {
    call.refuse_other_dtypes("bias", a.bias.scalar_type(),
                             {a.x.scalar_type() == at::kHalf ? at::kHalf : at::kFloat});
    check_per_column(call, a.bias, n, /*may_be_single=*/false);
  }
  if (!a.quant_scale.defined()) {
    return call.check(!a.quant_offset.defined(), kOpsParam, "quant_offset needs quant_scale");
  }
  call.require(chips::kFullQuantisation);
  check_per_column(call, a.quant_scale, n, /*may_be_single=*/true);
  if (a.quant_offset.defined()) call.check_shape(a.quant_offset, a.quant_scale.sym_sizes());
}

// A scale or offset with a whole row of floats for each group.
class GroupRows {
 public:
  GroupRows(const Tensor& tensor, int64_t n) : tensor_(dense(tensor)) {
    if (tensor.defined() && !(is_kernel_float(tensor.scalar_type()) && tensor.numel() >= n)) {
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

}  // namespace

Tensor weight_quant_batchmatmul(const Call& call, const args::WeightQuantBatchmatmul& a) {
  call.check(a.x.dim() == 2 && a.weight.dim() == 2, kOpsParam,
             "x and weight must be 2-D, but have shapes ", a.x.sym_sizes(), " and ",
             a.weight.sym_sizes());
  const Encoding encoding = operand_encoding(call, a.weight, "weight_dtype", a.weight_dtype);
  const QuantizedWeight weight(call, a.weight, encoding, a.x.sym_size(1));
  call.refuse_unless(weight.n() > 0 && weight.n() <= 65535, kPtaAcl,
                     "N must be from 1 to 65535, but is ", weight.n());
  check_antiquant(call, a, weight.n());
  check_output_stage(call, a, weight.n());
  const bool requantizes = a.quant_scale.defined();
  const c10::SymDimVector sizes{a.x.sym_size(0), weight.n()};
  Tensor y = call.empty(sizes, requantizes ? at::kChar : a.x.scalar_type());
  if (call.is_meta() || y.numel() == 0) return y;

  const int64_t k = a.x.size(1);
  const int64_t n = y.size(1);
  const Tensor product = requantizes ? call.empty(sizes, at::kFloat) : y;
  const auto packed = weight.packed(QuantizedWeight::Use::kWeightOnly);
  const GroupRows scale(a.antiquant_scale, n);
  const GroupRows offset(a.antiquant_offset, n);
  const Tensor bias = dense(a.bias);
  kernels::weight_only_matmul(
      {.m = y.size(0),
       .k = k,
       .n = n,
       .x = {read(a.x), a.x.stride(0), a.x.stride(1)},
       .packed_weight = packed->matrix(0),
       .code = encoding.quantized_code(),
       .group_size = a.antiquant_group_size == 0 ? k : std::min(a.antiquant_group_size, k),
       .scale = scale.input(),
       .offset = offset.input(),
       .bias = read(bias),
       .output = write(product)},
      torch_threads());
  if (!requantizes) return y;
  const std::vector<float> scales = floats_of(a.quant_scale, n);
  const std::vector<float> offsets = offsets_of(a.quant_scale, a.quant_offset, n);
  kernels::quantize(read(product), {scales.data(), data_or_null(offsets), n},
                    kernels::Scaling::kMultiply, write_codes(y, kInt8), y.numel(), torch_threads());
  return y;
}

}  // namespace foothill::ops::quant
