// The matrix products that tensor parallelism fuses with a collective. Here the two halves run one
// after the other.
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <vector>

#include "distributed/groups.h"
#include "kernels/qgemm/matmul.h"
#include "ops/framework/buffers.h"
#include "ops/framework/quantized_weight.h"
#include "ops/framework/scales.h"
#include "ops/npu/collective/operators.h"

namespace foothill::ops::collective {
namespace {

using Group = c10::intrusive_ptr<c10d::Backend>;

// x1 @ x2 + bias. For int8 that is exact, and then multiplied by the scales.
struct LocalProduct {
  Tensor x1;  // [m, k]
  Tensor x2;  // [k, n]
  Tensor bias;
  Tensor row_scale;
  Tensor column_scale;
  at::ScalarType dtype;
};

// Accepts [size] and, along `dim`, a matrix of one row or one column.
bool is_vector_of(const Tensor& tensor, const c10::SymInt& size, int64_t dim) {
  return tensor.sym_numel() == size &&
         (tensor.dim() == 1 || (tensor.dim() == 2 && tensor.sym_size(dim) == size));
}

void check_operands(const Call& call, const Argument& x1, const Tensor& x2, int64_t most_dims,
                    const Argument& bias) {
  call.check(
      x1.dim() >= 2 && x1.dim() <= most_dims && x2.dim() == 2 && x1.sym_size(-1) == x2.sym_size(0),
      kOpsParam, x1.name, " must be [m, k]", most_dims == 3 ? " or [b, m, k]" : "",
      " and x2 [k, n], but got ", x1.sym_sizes(), " and ", x2.sym_sizes());
  if (!bias.defined()) return;
  call.check_like(bias, {x2.sym_size(1)},
                  x1.scalar_type() == at::kChar ? at::kInt : x1.scalar_type());
}

void check_scales(const Call& call, const LocalProduct& product, const Argument& rows,
                  const Argument& columns) {
  if (product.x1.scalar_type() != at::kChar) {
    return call.check(!rows.defined() && !columns.defined(), kOpsParam, rows.name, " and ",
                      columns.name, " need int8 inputs, but those are ",
                      dtype_name(product.x1.scalar_type()));
  }
  const c10::SymInt m = product.x1.sym_size(0);
  const c10::SymInt n = product.x2.sym_size(1);
  call.check(columns.defined(), kOpsParam, "int8 inputs need ", columns.name);
  call.check(columns.sym_numel() == 1 || is_vector_of(columns, n, 1), kOpsParam, columns.name,
             " must have one value, or one for each of the ", n, " columns, but got ",
             columns.sym_sizes());
  if (!rows.defined()) return;
  call.check(is_vector_of(rows, m, 0), kOpsParam, rows.name,
             " must have one value for each of the ", m, " rows, but got ", rows.sym_sizes());
}

void check_sum(const Call& call, std::string_view reduce_op) {
  call.check(reduce_op == "sum", kOpsValue, "reduce_op must be 'sum', but got '", reduce_op, "'");
}

Tensor multiply_locally(const Call& call, const LocalProduct& p) {
  if (p.x1.scalar_type() != at::kChar) {
    return p.bias.defined() ? at::addmm(p.bias, p.x1, p.x2) : at::mm(p.x1, p.x2);
  }
  const int64_t k = p.x2.size(0);
  const int64_t n = p.x2.size(1);
  Tensor result = call.empty({p.x1.size(0), n}, p.dtype);
  if (result.numel() == 0) return result;

  const Tensor x1 = p.x1.contiguous();
  const auto packed =
      QuantizedWeight(call, {"x2", p.x2}, kInt8, k).packed(QuantizedWeight::Use::kInteger);
  const Tensor bias = dense(p.bias);
  const Tensor row_scale = dense(p.row_scale);
  const std::vector<float> scale = floats_of(p.column_scale, n);
  kernels::int8_matmul({.m = x1.size(0),
                        .k = k,
                        .n = n,
                        .a = x1.const_data_ptr<int8_t>(),
                        .packed_b = packed->matrix(0),
                        .bias = data_or_null<int32_t>(bias),
                        .scale = scale.data(),
                        .row_scale = data_or_null<float>(row_scale),
                        .output = write(result),
                        .integer_output = {}},
                       torch_threads());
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

void check_antiquant(const Call& call, const args::MmAllReduceBase& a) {
  const Argument& scale = a.antiquant_scale;
  const int64_t group_size = a.antiquant_group_size;
  if (!scale.defined()) {
    return call.check(!a.antiquant_offset.defined() && group_size == 0, kOpsParam,
                      "antiquant_offset and antiquant_group_size need antiquant_scale");
  }
  call.check_dtype(a.x1, {at::kHalf, at::kBFloat16});
  call.check_dtype(scale, {a.x1.scalar_type()});
  call.check(group_size >= 0, kOpsValue, "antiquant_group_size must not be negative, but got ",
             group_size);
  const c10::SymInt k = a.x2.sym_size(0);
  const c10::SymInt n = a.x2.sym_size(1);
  const c10::SymInt groups = group_size == 0 ? 1 : k == 0 ? 0 : (k - 1) / group_size + 1;
  const bool fits = group_size == 0 ? scale.sym_numel() == 1 || is_vector_of(scale, n, 1)
                                    : scale.sym_sizes() == c10::SymIntArrayRef({groups, n});
  call.check(fits, kOpsParam, "antiquant_scale must be [", groups, ", ", n, "]",
             group_size == 0 ? ", a vector of that size or [1]" : "", ", but got ",
             scale.sym_sizes());
  if (a.antiquant_offset.defined()) call.check_like(a.antiquant_offset, scale);
}

// (x2 + offset) * scale, where row i takes row i / group_size of both.
Tensor dequantized_x2(const args::MmAllReduceBase& a) {
  const int64_t k = a.x2.size(0);
  const auto by_row = [&](const Tensor& values) {
    if (a.antiquant_group_size == 0) return values.reshape({1, values.numel()});
    return values.repeat_interleave(std::min(a.antiquant_group_size, k), 0).narrow(0, 0, k);
  };
  Tensor weight = a.x2.to(a.antiquant_scale.scalar_type());
  if (a.antiquant_offset.defined()) weight.add_(by_row(a.antiquant_offset));
  return weight.mul_(by_row(a.antiquant_scale));
}

LocalProduct sharded_product(const Call& call, const args::ShardedMatmul& a) {
  call.check(a.world_size > 0, kOpsValue, "world_size must be positive, but got ", a.world_size);
  check_operands(call, a.self, a.x2, 2, a.bias);
  call.check_dtype(a.x2, {a.self.scalar_type()});

  LocalProduct product{a.self, a.x2, a.bias, a.x1_scale, a.x2_scale, a.self.scalar_type()};
  check_scales(call, product, a.x1_scale, a.x2_scale);
  if (a.x2_scale.defined()) {
    const bool packed = a.x2_scale.scalar_type() == at::kLong;
    product.dtype = packed ? at::kHalf : a.output_dtype.value_or(at::kBFloat16);
    call.check(product.dtype == at::kHalf || product.dtype == at::kBFloat16, kOpsType,
               "output_dtype must be float16 or bfloat16, but got ", dtype_name(product.dtype));
  }
  return product;
}

Group group_of(const Call& call, const args::ShardedMatmul& a) {
  Group group = distributed::find_group(call.op(), a.hcom);
  call.check(group->getSize() == a.world_size, kOpsValue, "world_size is ", a.world_size,
             ", but the group '", a.hcom, "' has ", group->getSize(), " ranks");
  return group;
}

}  // namespace

Tensor mm_all_reduce_base(const Call& call, const args::MmAllReduceBase& a) {
  check_sum(call, a.reduce_op);
  check_operands(call, a.x1, a.x2, 3, a.bias);
  check_antiquant(call, a);
  call.check_dtype(a.x2, {a.antiquant_scale.defined() ? at::kChar : a.x1.scalar_type()});
  LocalProduct product{a.x1.flatten(0, -2), a.x2, a.bias, a.pertoken_scale, a.dequant_scale,
                       a.x1.scalar_type()};
  check_scales(call, product, a.pertoken_scale, a.dequant_scale);
  if (a.dequant_scale.defined()) {
    product.dtype = a.dequant_scale.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kHalf;
  }
  c10::SymDimVector sizes(a.x1.sym_sizes().begin(), a.x1.sym_sizes().end());
  sizes.back() = a.x2.sym_size(1);
  if (a.x3.defined()) call.check_like(a.x3, sizes, product.dtype);
  if (call.is_meta()) return call.empty(sizes, product.dtype);

  const Group group = distributed::find_group(call.op(), a.hcom);
  if (a.antiquant_scale.defined()) product.x2 = dequantized_x2(a);
  std::vector<Tensor> result{multiply_locally(call, product).view_symint(sizes)};
  if (a.x3.defined()) result.front().add_(a.x3);
  group->allreduce(result, blocking<c10d::AllreduceOptions>())->wait();
  return result.front();
}

TwoTensors all_gather_base_mm(const Call& call, const args::ShardedMatmul& a) {
  LocalProduct product = sharded_product(call, a);
  const Tensor nothing = call.empty({0}, a.self.scalar_type());
  if (call.is_meta()) {
    const c10::SymInt rows = a.self.sym_size(0) * a.world_size;
    return {
        call.empty({rows, a.x2.sym_size(1)}, product.dtype),
        a.gather_output ? call.empty({rows, a.self.sym_size(1)}, a.self.scalar_type()) : nothing};
  }

  const Group group = group_of(call, a);
  product.x1 = all_gather(call, group, a.self);
  if (a.x1_scale.defined()) product.row_scale = all_gather(call, group, a.x1_scale);
  return {multiply_locally(call, product), a.gather_output ? product.x1 : nothing};
}

Tensor mm_reduce_scatter_base(const Call& call, const args::ShardedMatmul& a) {
  check_sum(call, a.reduce_op);
  const LocalProduct product = sharded_product(call, a);
  const c10::SymInt rows = a.self.sym_size(0);
  call.check(rows % a.world_size == 0, kOpsParam, "world_size (", a.world_size,
             ") must divide the rows of self (", rows, ")");
  Tensor result = call.empty({rows / a.world_size, a.x2.sym_size(1)}, product.dtype);
  if (call.is_meta()) return result;

  const Group group = group_of(call, a);
  Tensor partial = multiply_locally(call, product);
  group->_reduce_scatter_base(result, partial, blocking<c10d::ReduceScatterOptions>())->wait();
  return result;
}

}  // namespace foothill::ops::collective
