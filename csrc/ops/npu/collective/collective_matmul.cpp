// The matrix products that tensor parallelism fuses with a collective. Here the two halves run one
// after the other. The limits are those of the operators' manual pages.
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <vector>

#include "distributed/groups.h"
#include "kernels/qgemm/matmul.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "runtime/machine.h"

// The check does not see that given() guards an optional tensor.
// NOLINTBEGIN(bugprone-unchecked-optional-access)
namespace foothill::ops {
namespace {

using Group = c10::intrusive_ptr<c10d::Backend>;
using OptionalText = std::optional<std::string_view>;
using OptionalInt = std::optional<int64_t>;

constexpr c10::DispatchKeySet kNoAutocastOrGrad =
    c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView;

// x1 @ x2 + bias. For int8 that is exact, and then multiplied by the scales.
struct LocalProduct {
  Tensor x1;  // [m, k]
  Tensor x2;  // [k, n]
  OptionalTensor bias;
  OptionalTensor row_scale;
  OptionalTensor column_scale;
  at::ScalarType dtype;
};

bool is_packed(const Tensor& scale) {
  return scale.scalar_type() == at::kLong || scale.scalar_type() == at::kUInt64;
}

// Accepts [size] and, along `dim`, a matrix of one row or one column.
bool is_vector_of(const Tensor& tensor, const c10::SymInt& size, int64_t dim) {
  return tensor.sym_numel() == size &&
         (tensor.dim() == 1 || (tensor.dim() == 2 && tensor.sym_size(dim) == size));
}

void check_operands(const Call& call, const Tensor& x1, const Tensor& x2, int64_t most_dims,
                    const OptionalTensor& bias) {
  call.check(
      x1.dim() >= 2 && x1.dim() <= most_dims && x2.dim() == 2 && x1.sym_size(-1) == x2.sym_size(0),
      kOpsParam, "x1 must be [m, k]", most_dims == 3 ? " or [b, m, k]" : "",
      " and x2 [k, n], but got ", x1.sym_sizes(), " and ", x2.sym_sizes());
  call.check_dtype("x1", x1, {at::kHalf, at::kBFloat16, at::kChar});
  if (!given(bias)) return;
  call.check_dtype("bias", *bias, {x1.scalar_type() == at::kChar ? at::kInt : x1.scalar_type()});
  call.check(bias->dim() == 1 && bias->sym_size(0) == x2.sym_size(1), kOpsParam, "bias must be [",
             x2.sym_size(1), "], but got ", bias->sym_sizes());
}

void check_scales(const Call& call, const LocalProduct& product, std::string_view row_name,
                  std::string_view column_name) {
  const auto& [x1, x2, bias, rows, columns, dtype] = product;
  if (x1.scalar_type() != at::kChar) {
    return call.check(!given(rows) && !given(columns), kOpsParam, row_name, " and ", column_name,
                      " need int8 inputs, but x1 is ", dtype_name(x1.scalar_type()));
  }
  call.check(given(columns), kOpsParam, "int8 inputs need ", column_name);
  call.check_dtype(column_name, *columns, {at::kFloat, at::kBFloat16, at::kLong, at::kUInt64});
  call.check(columns->sym_numel() == 1 || is_vector_of(*columns, x2.sym_size(1), 1), kOpsParam,
             column_name, " must have one value, or one for each of the ", x2.sym_size(1),
             " columns, but got ", columns->sym_sizes());
  if (!given(rows)) return;
  call.check_dtype(row_name, *rows, {at::kFloat});
  call.check(is_vector_of(*rows, x1.sym_size(0), 0), kOpsParam, row_name,
             " must have one value for each of the ", x1.sym_size(0), " rows, but got ",
             rows->sym_sizes());
}

void check_tuning(const Call& call, int64_t comm_turn, std::string_view reduce_op = "sum") {
  call.choose(Kernels::kAclnnOnlyFormatAware);
  call.check(reduce_op == "sum", kOpsValue, "reduce_op must be 'sum', but got '", reduce_op, "'");
  call.refuse_unless(comm_turn == 0, kOpsValue, "comm_turn must be 0, but got ", comm_turn);
}

std::vector<float> column_scales(const Tensor& scale, int64_t n) {
  const Tensor values = (is_packed(scale) ? scale : scale.to(at::kFloat)).contiguous();
  std::vector<float> scales(n);
  for (int64_t i = 0; i < n; ++i) {
    const int64_t at = values.numel() == 1 ? 0 : i;
    scales[i] = is_packed(scale)
                    ? kernels::scale_of(static_cast<const int64_t*>(values.const_data_ptr())[at])
                    : values.const_data_ptr<float>()[at];
  }
  return scales;
}

Tensor multiply_locally(const Call& call, const LocalProduct& product) {
  if (product.x1.scalar_type() != at::kChar) {
    return given(product.bias) ? at::addmm(*product.bias, product.x1, product.x2)
                               : at::mm(product.x1, product.x2);
  }
  const int64_t m = product.x1.size(0);
  const int64_t k = product.x2.size(0);
  const int64_t n = product.x2.size(1);
  Tensor result = call.empty({m, n}, product.dtype);
  if (result.numel() == 0 || k == 0) return result.zero_();

  const Tensor a = product.x1.contiguous();
  const bool transposed = !product.x2.is_contiguous();
  const Tensor b = transposed ? product.x2.t().contiguous() : product.x2;
  const Tensor bias = dense(product.bias);
  const Tensor row_scale = dense(product.row_scale);
  const std::vector<float> scales = column_scales(product.column_scale.value_or(Tensor()), n);
  std::vector<int32_t> packed(kernels::divide_up(kernels::packed_int8_matrix_bytes(k, n), 4));
  kernels::pack_int8_matrix({{static_cast<const uint8_t*>(b.const_data_ptr())}, k, n, transposed},
                            packed.data(), torch_threads());
  kernels::Int8Matmul matmul;
  matmul.m = m;
  matmul.k = k;
  matmul.n = n;
  matmul.a = a.const_data_ptr<int8_t>();
  matmul.packed_b = packed.data();
  matmul.bias = bias.defined() ? bias.const_data_ptr<int32_t>() : nullptr;
  matmul.scale = scales.data();
  matmul.row_scale = row_scale.defined() ? row_scale.const_data_ptr<float>() : nullptr;
  matmul.output = write(result);
  kernels::int8_matmul(matmul, torch_threads());
  return result;
}

// The caller waits, so the collective may run on its thread.
template <class Options>
Options blocking() {
  Options options;
  options.asyncOp = false;
  return options;
}

Tensor all_gather(const Call& call, const Group& group, Tensor part) {
  c10::DimVector sizes(part.sizes());
  sizes[0] *= group->getSize();
  Tensor whole = call.empty(sizes, part.scalar_type());
  group->_allgather_base(whole, part, blocking<c10d::AllgatherOptions>())->wait();
  return whole;
}

void check_antiquant(const Call& call, const Tensor& x1, const Tensor& x2, const Tensor& scale,
                     const OptionalTensor& offset, int64_t group_size) {
  call.check_dtype("x1", x1, {at::kHalf, at::kBFloat16});
  call.check_dtype("antiquant_scale", scale, {x1.scalar_type()});
  call.check(group_size >= 0, kOpsValue, "antiquant_group_size must not be negative, but got ",
             group_size);
  const c10::SymInt n = x2.sym_size(1);
  const c10::SymInt groups = group_size == 0 ? 1 : (x2.sym_size(0) + group_size - 1) / group_size;
  const bool fits = group_size == 0 ? scale.sym_numel() == 1 || is_vector_of(scale, n, 1)
                                    : scale.sym_sizes() == c10::SymIntArrayRef({groups, n});
  call.check(fits, kOpsParam, "antiquant_scale must be [", groups, ", ", n, "]",
             group_size == 0 ? ", a vector of that size or [1]" : "", ", but got ",
             scale.sym_sizes());
  if (!given(offset)) return;
  call.check_dtype("antiquant_offset", *offset, {scale.scalar_type()});
  call.check(offset->sym_sizes() == scale.sym_sizes(), kOpsParam, "antiquant_offset must be ",
             scale.sym_sizes(), " like antiquant_scale, but got ", offset->sym_sizes());
}

// (x2 + offset) * scale, where row i takes row i / group_size of both.
Tensor antiquant(const Tensor& x2, const Tensor& scale, const OptionalTensor& offset,
                 int64_t group_size) {
  const int64_t k = x2.size(0);
  const auto by_row = [&](const Tensor& values) {
    if (group_size == 0) return values.reshape({1, values.numel()});
    return values.repeat_interleave(std::min(group_size, k), 0).narrow(0, 0, k);
  };
  Tensor weight = x2.to(scale.scalar_type());
  if (given(offset)) weight.add_(by_row(*offset));
  return weight.mul_(by_row(scale));
}

// all_reduce(x1 @ x2 + bias + x3)
Tensor mm_all_reduce(const Tensor& x1, const Tensor& x2, std::string_view hcom,
                     std::string_view reduce_op, const OptionalTensor& bias,
                     const OptionalTensor& antiquant_scale, const OptionalTensor& antiquant_offset,
                     const OptionalTensor& x3, const OptionalTensor& dequant_scale,
                     const OptionalTensor& pertoken_scale, const OptionalTensor& comm_quant_scale_1,
                     const OptionalTensor& comm_quant_scale_2, int64_t antiquant_group_size,
                     int64_t comm_turn, at::OptionalIntArrayRef group_sizes, OptionalInt y_dtype,
                     OptionalInt x1_dtype, OptionalInt x2_dtype, OptionalInt dequant_scale_dtype,
                     OptionalInt pertoken_scale_dtype, int64_t comm_quant_mode,
                     OptionalText /*comm_mode*/) {
  const Call call("npu_mm_all_reduce_base", {{"x1", x1},
                                             {"x2", x2},
                                             {"bias", bias},
                                             {"antiquant_scale", antiquant_scale},
                                             {"antiquant_offset", antiquant_offset},
                                             {"x3", x3},
                                             {"dequant_scale", dequant_scale},
                                             {"pertoken_scale", pertoken_scale}});
  call.require(chips::kMatmulAllReduce);
  if (given(comm_quant_scale_1) || given(comm_quant_scale_2) || comm_quant_mode != 0) {
    runtime::not_implemented("quantised communication (comm_quant_*) in npu_mm_all_reduce_base");
  }
  if (group_sizes || y_dtype || x1_dtype || x2_dtype || dequant_scale_dtype ||
      pertoken_scale_dtype) {
    runtime::not_implemented("group_sizes and the dtype arguments of npu_mm_all_reduce_base");
  }
  check_tuning(call, comm_turn, reduce_op);
  check_operands(call, x1, x2, 3, bias);
  if (given(antiquant_scale)) {
    check_antiquant(call, x1, x2, *antiquant_scale, antiquant_offset, antiquant_group_size);
  } else {
    call.check(!given(antiquant_offset) && antiquant_group_size == 0, kOpsParam,
               "antiquant_offset and antiquant_group_size need antiquant_scale");
  }
  call.check_dtype("x2", x2, {given(antiquant_scale) ? at::kChar : x1.scalar_type()});

  LocalProduct product{x1.flatten(0, -2), x2, bias, pertoken_scale, dequant_scale,
                       x1.scalar_type()};
  check_scales(call, product, "pertoken_scale", "dequant_scale");
  if (given(dequant_scale)) {
    product.dtype = dequant_scale->scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kHalf;
  }
  c10::SymDimVector sizes(x1.sym_sizes().begin(), x1.sym_sizes().end());
  sizes.back() = x2.sym_size(1);
  if (given(x3)) {
    call.check_dtype("x3", *x3, {product.dtype});
    call.check(x3->sym_sizes() == c10::SymIntArrayRef(sizes), kOpsParam, "x3 must be ",
               c10::SymIntArrayRef(sizes), " like the result, but got ", x3->sym_sizes());
  }
  if (call.device().is_meta()) return call.empty(c10::SymIntArrayRef(sizes), product.dtype);

  const Group group = distributed::find_group(call.op(), hcom);
  const c10::impl::ExcludeDispatchKeyGuard as_given(kNoAutocastOrGrad);
  if (given(antiquant_scale)) {
    product.x2 = antiquant(x2, *antiquant_scale, antiquant_offset, antiquant_group_size);
  }
  std::vector<Tensor> result{multiply_locally(call, product).view_symint(sizes)};
  if (given(x3)) result.front().add_(*x3);
  group->allreduce(result, blocking<c10d::AllreduceOptions>())->wait();
  return result.front();
}

// What npu_all_gather_base_mm and npu_mm_reduce_scatter_base have in common.
LocalProduct sharded_product(const Call& call, const Tensor& x1, const Tensor& x2,
                             int64_t world_size, const OptionalTensor& bias,
                             const OptionalTensor& x1_scale, const OptionalTensor& x2_scale,
                             std::optional<at::ScalarType> output_dtype) {
  call.require(chips::kShardedMatmul);
  call.check(world_size > 0, kOpsValue, "world_size must be positive, but got ", world_size);
  const int64_t most = runtime::supports(chips::kWideShardedMatmul) ? 32 : 8;
  call.refuse_unless(
      world_size >= 2 && world_size <= most && std::has_single_bit(uint64_t(world_size)), kOpsValue,
      "world_size must be a power of two from 2 to ", most, ", but got ", world_size);
  check_operands(call, x1, x2, 2, bias);
  call.check_dtype("x2", x2, {x1.scalar_type()});
  call.refuse_unless(x2.sym_size(0) >= 256 && x2.sym_size(0) < 65535, kPtaAcl,
                     "k must be in [256, 65535), but got ", x2.sym_size(0));

  LocalProduct product{x1, x2, bias, x1_scale, x2_scale, x1.scalar_type()};
  check_scales(call, product, "x1_scale", "x2_scale");
  if (given(x2_scale)) {
    product.dtype = output_dtype.value_or(is_packed(*x2_scale) ? at::kHalf : at::kBFloat16);
    call.check(product.dtype == at::kHalf || product.dtype == at::kBFloat16, kOpsType,
               "output_dtype must be float16 or bfloat16, but got ", dtype_name(product.dtype));
  }
  call.check(output_dtype.value_or(product.dtype) == product.dtype, kOpsType,
             "output_dtype must be that of x1 unless x1 is int8, but got ",
             dtype_name(output_dtype.value_or(product.dtype)));
  if (given(bias) && !call.device().is_meta()) {
    const Tensor values = bias->ne(0).contiguous();
    const bool* nonzero = values.const_data_ptr<bool>();
    call.refuse_unless(std::count(nonzero, nonzero + values.numel(), true) == 0, kPtaAcl,
                       "bias must be zero or None: add it to the result instead");
  }
  return product;
}

Group group_of_size(const Call& call, std::string_view hcom, int64_t world_size) {
  Group group = distributed::find_group(call.op(), hcom);
  call.check(group->getSize() == world_size, kOpsValue, "world_size is ", world_size,
             ", but the group '", hcom, "' has ", group->getSize(), " ranks");
  return group;
}

// all_gather(x1) @ x2 + bias, and all_gather(x1).
std::tuple<Tensor, Tensor> all_gather_mm(const Tensor& x1, const Tensor& x2, std::string_view hcom,
                                         int64_t world_size, const OptionalTensor& bias,
                                         const OptionalTensor& x1_scale,
                                         const OptionalTensor& x2_scale, int64_t gather_index,
                                         bool gather_output, int64_t comm_turn,
                                         std::optional<at::ScalarType> output_dtype,
                                         OptionalText /*comm_mode*/) {
  const Call call(
      "npu_all_gather_base_mm",
      {{"x1", x1}, {"x2", x2}, {"bias", bias}, {"x1_scale", x1_scale}, {"x2_scale", x2_scale}});
  check_tuning(call, comm_turn);
  call.check(gather_index == 0, kOpsValue, "gather_index must be 0, but got ", gather_index);
  LocalProduct product =
      sharded_product(call, x1, x2, world_size, bias, x1_scale, x2_scale, output_dtype);
  const Tensor nothing = call.empty({0}, x1.scalar_type());
  if (call.device().is_meta()) {
    const auto with_columns = [&](const c10::SymInt& columns, at::ScalarType dtype) {
      return call.empty(c10::SymIntArrayRef({x1.sym_size(0) * world_size, columns}), dtype);
    };
    return {with_columns(x2.sym_size(1), product.dtype),
            gather_output ? with_columns(x1.sym_size(1), x1.scalar_type()) : nothing};
  }

  const Group group = group_of_size(call, hcom, world_size);
  const c10::impl::ExcludeDispatchKeyGuard as_given(kNoAutocastOrGrad);
  product.x1 = all_gather(call, group, x1);
  if (given(x1_scale)) product.row_scale = all_gather(call, group, *x1_scale);
  return {multiply_locally(call, product), gather_output ? product.x1 : nothing};
}

// reduce_scatter(x1 @ x2 + bias), by rows.
Tensor mm_reduce_scatter(const Tensor& x1, const Tensor& x2, std::string_view hcom,
                         int64_t world_size, std::string_view reduce_op, const OptionalTensor& bias,
                         const OptionalTensor& x1_scale, const OptionalTensor& x2_scale,
                         int64_t comm_turn, std::optional<at::ScalarType> output_dtype,
                         OptionalText /*comm_mode*/) {
  const Call call(
      "npu_mm_reduce_scatter_base",
      {{"x1", x1}, {"x2", x2}, {"bias", bias}, {"x1_scale", x1_scale}, {"x2_scale", x2_scale}});
  check_tuning(call, comm_turn, reduce_op);
  const LocalProduct product =
      sharded_product(call, x1, x2, world_size, bias, x1_scale, x2_scale, output_dtype);
  call.check(x1.sym_size(0) % world_size == 0, kOpsParam, "world_size (", world_size,
             ") must divide the rows of x1 (", x1.sym_size(0), ")");
  Tensor result =
      call.empty(c10::SymIntArrayRef({x1.sym_size(0) / world_size, x2.sym_size(1)}), product.dtype);
  if (call.device().is_meta()) return result;

  const Group group = group_of_size(call, hcom, world_size);
  const c10::impl::ExcludeDispatchKeyGuard as_given(kNoAutocastOrGrad);
  Tensor partial = multiply_locally(call, product);
  group->_reduce_scatter_base(result, partial, blocking<c10d::ReduceScatterOptions>())->wait();
  return result;
}

void register_kernels(torch::Library& m) {
  m.impl("npu_mm_all_reduce_base", TORCH_FN(mm_all_reduce));
  m.impl("npu_all_gather_base_mm", TORCH_FN(all_gather_mm));
  m.impl("npu_mm_reduce_scatter_base", TORCH_FN(mm_reduce_scatter));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  m.def(
      "npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum', Tensor? "
      "bias=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? x3=None, "
      "Tensor? dequant_scale=None, Tensor? pertoken_scale=None, Tensor? comm_quant_scale_1=None, "
      "Tensor? comm_quant_scale_2=None, int antiquant_group_size=0, int comm_turn=0, int[]? "
      "group_sizes=None, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None, int? "
      "dequant_scale_dtype=None, int? pertoken_scale_dtype=None, int comm_quant_mode=0, str? "
      "comm_mode=None) -> Tensor");
  m.def(
      "npu_all_gather_base_mm(Tensor self, Tensor x2, str hcom, int world_size, *, Tensor? "
      "bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0, bool "
      "gather_output=True, int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> "
      "(Tensor, Tensor)");
  m.def(
      "npu_mm_reduce_scatter_base(Tensor self, Tensor x2, str hcom, int world_size, *, str "
      "reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int "
      "comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor");
}

TORCH_LIBRARY_IMPL(npu, PrivateUse1, m) {
  register_kernels(m);
}

TORCH_LIBRARY_IMPL(npu, Meta, m) {
  register_kernels(m);
}

}  // namespace foothill::ops
// NOLINTEND(bugprone-unchecked-optional-access)
