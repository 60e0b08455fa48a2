// The matrix products that tensor parallelism fuses with a collective. Here the two halves run one
// after the other.
#include <algorithm>

#include "chips/rules/collective_matmul.h"
#include "ops/framework/collectives.h"
#include "ops/framework/experts/product.h"
#include "ops/npu/collective/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::collective {
namespace {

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

// For the operators' first dtypes: halves, and int8 with scales for rows and columns.
void check_scales(const Call& call, const Tensor& x1, const Tensor& x2, const Argument& rows,
                  const Argument& columns) {
  if (x1.scalar_type() != at::kChar) {
    return call.check(!rows.defined() && !columns.defined(), kOpsParam, rows.name, " and ",
                      columns.name, " need int8 inputs, but those are ",
                      dtype_name(x1.scalar_type()));
  }
  const c10::SymInt m = x1.sym_size(0);
  const c10::SymInt n = x2.sym_size(1);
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

// The rows of a batch of matrices, or of their scales, which have `extra` more dimensions.
Argument as_rows(const Argument& tensor, const Tensor& x1, int64_t extra) {
  const bool batched = tensor.defined() && x1.dim() == 3 && tensor.dim() == 3 + extra;
  return {tensor.name, batched ? tensor.flatten(0, 1) : Tensor(tensor)};
}

// The dtype of the result.
at::ScalarType check_all_reduce(const Call& call, const args::MmAllReduceBase& a,
                                const Product& p) {
  if (p.x.encoding.is_float8() || p.x.encoding.is_float4()) {
    call.check(
        p.weight.encoding.bits() == p.x.encoding.bits() && !p.weight.encoding.is(Code::kInt8),
        kOpsType, "x1 of ", p.x.encoding.name(), " needs floats as wide in x2, but got ",
        p.weight.encoding.name());
    call.check(a.y_dtype && a.dequant_scale.defined() && !a.antiquant_scale.defined() &&
                   !a.antiquant_offset.defined(),
               kOpsParam,
               "narrow floats need y_dtype and dequant_scale, and take no antiquant tensors");
    return float_dtype_named(call, "y_dtype", a.y_dtype.value_or(0));
  }
  call.check_dtype(a.x1, {at::kHalf, at::kBFloat16, at::kChar});
  check_operands(call, a.x1, a.x2, 3, a.bias);
  // Upstream's spelling, which programs match on.
  call.check(a.x1.is_floating_point() || !a.x2.is_floating_point(), kOpsType,
             "when neither dtype of x1 or dtype of x2 is vaild: x2 must be int8, but got ",
             dtype_name(a.x2.scalar_type()));
  check_antiquant(call, a);
  if (!a.antiquant_scale.defined() || !p.weight.encoding.is_float8()) {
    call.check_dtype(a.x2, {a.antiquant_scale.defined() ? at::kChar : a.x1.scalar_type()});
  }
  check_scales(call, p.x.codes, a.x2, a.pertoken_scale, a.dequant_scale);
  const at::ScalarType dtype = !a.dequant_scale.defined()                       ? a.x1.scalar_type()
                               : a.dequant_scale.scalar_type() == at::kBFloat16 ? at::kBFloat16
                                                                                : at::kHalf;
  if (a.y_dtype && encoding_named(call, "y_dtype", *a.y_dtype).storage != dtype) {
    call.record(chips::rules::kMmAllReduceIgnoredDtype);
  }
  return dtype;
}

void check_transport_scales(const Call& call, const args::MmAllReduceBase& a,
                            at::ScalarType dtype) {
  if (!a.comm_quant_scale_1.defined() && !a.comm_quant_scale_2.defined()) return;
  call.check_dtype(a.comm_quant_scale_1, {dtype});
  call.check(a.dequant_scale.defined() && is_vector_of(a.comm_quant_scale_1, a.x2.sym_size(1), 1),
             kOpsParam, "comm_quant_scale_1 needs dequant_scale and a value for each of the ",
             a.x2.sym_size(1), " columns, but has shape ", a.comm_quant_scale_1.sym_sizes());
  call.check_like(a.comm_quant_scale_2, a.comm_quant_scale_1);
}

// A rank's product in the operators that gather or scatter rows.
struct Shard {
  Product product;
  at::ScalarType dtype;
};

Product sharded_product(const Call& call, const args::ShardedMatmul& a) {
  call.check(a.world_size > 0 && a.world_size <= INT32_MAX, kOpsValue,
             "world_size must be positive and fit int32, but got ", a.world_size);
  return {.x = operand_of(call, a.self, a.x1_scale, {"x1_dtype", a.x1_dtype},
                          {"x1_scale_dtype", a.x1_scale_dtype}),
          .weight = operand_of(call, a.x2, a.x2_scale, {"x2_dtype", a.x2_dtype},
                               {"x2_scale_dtype", a.x2_scale_dtype}),
          .bias = a.bias,
          .group_sizes = a.group_sizes};
}

Shard base_shard(const Call& call, const args::ShardedMatmul& a) {
  check_operands(call, a.self, a.x2, 2, a.bias);
  call.check_dtype(a.x2, {a.self.scalar_type()});
  check_scales(call, a.self, a.x2, a.x1_scale, a.x2_scale);
  Shard shard{sharded_product(call, a), a.self.scalar_type()};
  if (a.x2_scale.defined()) {
    const bool packed = a.x2_scale.scalar_type() == at::kLong;
    shard.dtype = packed ? at::kHalf : a.output_dtype.value_or(at::kBFloat16);
    call.check(shard.dtype == at::kHalf || shard.dtype == at::kBFloat16, kOpsType,
               "output_dtype must be float16 or bfloat16, but got ", dtype_name(shard.dtype));
  }
  return shard;
}

Shard quantised_shard(const Call& call, const args::ShardedMatmul& a) {
  Shard shard{sharded_product(call, a), a.self.scalar_type()};
  const bool codes = shard.product.x.encoding.code.has_value();
  call.check(a.y_dtype || !codes, kOpsParam, "inputs of ", shard.product.x.encoding.name(),
             " need y_dtype");
  if (a.y_dtype) shard.dtype = float_dtype_named(call, "y_dtype", *a.y_dtype);
  if (!codes) {
    call.check_dtype(a.self, {at::kHalf, at::kBFloat16});
    call.check_dtype(a.x2, {a.self.scalar_type()});
    call.check(shard.dtype == a.self.scalar_type(), kOpsParam, "y_dtype must be that of self, ",
               dtype_name(a.self.scalar_type()), ", but got ", dtype_name(shard.dtype));
  }
  if (a.amax_output && !call.is_meta()) {
    runtime::not_implemented(
        c10::str(call.op(), " with amax_output, whose meaning is unpublished"));
  }
  return shard;
}

Tensor amax_of(const Call& call, const args::ShardedMatmul& a) {
  return a.amax_output ? call.empty({1}, at::kFloat) : Tensor();
}

TwoTensors gather_and_multiply(const Call& call, const args::ShardedMatmul& a, Shard shard) {
  Product& p = shard.product;
  const c10::SymInt n = p.check(call);
  const c10::SymInt m = a.self.sym_size(0);
  const Argument& scale = p.x.scale;
  const bool scales_rows = scale.defined() && (scale.dim() > 1 || scale.sym_size(0) == m);
  const int64_t block = a.group_sizes.empty() ? 0 : a.group_sizes[0];
  call.check(!scales_rows || m % (block > 0 ? c10::SymInt(block) : scale.sym_size(0).max(1)) == 0,
             kOpsParam, "the ", m, " rows of self must fill whole blocks of x1_scale");
  const Tensor nothing = call.empty({0}, a.self.scalar_type());
  if (call.is_meta()) {
    return {call.empty({m * a.world_size, n}, shard.dtype),
            a.gather_output
                ? call.empty({m * a.world_size, a.self.sym_size(1)}, a.self.scalar_type())
                : nothing};
  }

  const Ranks ranks(call, a.hcom, "world_size", a.world_size);
  p.x.codes = {a.self.name, ranks.all_gather(a.self)};
  if (scales_rows) p.x.scale = {scale.name, ranks.all_gather(scale)};
  return {p.result(call, shard.dtype), a.gather_output ? Tensor(p.x.codes) : nothing};
}

Tensor multiply_and_scatter(const Call& call, const args::ShardedMatmul& a, const Shard& shard) {
  check_sum(call, a.reduce_op);
  const c10::SymInt n = shard.product.check(call);
  const c10::SymInt rows = a.self.sym_size(0);
  call.check(rows % a.world_size == 0, kOpsParam, "world_size (", a.world_size,
             ") must divide the rows of self (", rows, ")");
  if (call.is_meta()) return call.empty({rows / a.world_size, n}, shard.dtype);
  const Ranks ranks(call, a.hcom, "world_size", a.world_size);
  return ranks.reduce_scatter(shard.product.result(call, shard.dtype));
}

}  // namespace

Tensor mm_all_reduce_base(const Call& call, const args::MmAllReduceBase& a) {
  check_sum(call, a.reduce_op);
  call.check(a.x1.dim() == 2 || a.x1.dim() == 3, kOpsParam,
             "x1 must be [m, k] or [b, m, k], but got ", a.x1.sym_sizes());
  const bool weight_only = a.antiquant_scale.defined();
  const bool paired = a.pertoken_scale.defined() && a.pertoken_scale.itemsize() == 1;
  const int64_t rows_of_a_scale[] = {0, 0, std::min<int64_t>(a.antiquant_group_size, INT32_MAX)};
  const Product product{
      .x = operand_of(call, as_rows(a.x1, a.x1, 0), as_rows(a.pertoken_scale, a.x1, paired ? 1 : 0),
                      {"x1_dtype", a.x1_dtype}, {"pertoken_scale_dtype", a.pertoken_scale_dtype}),
      .weight =
          operand_of(call, a.x2, weight_only ? a.antiquant_scale : a.dequant_scale,
                     {"x2_dtype", a.x2_dtype}, {"dequant_scale_dtype", a.dequant_scale_dtype}),
      .bias = a.bias,
      .offset = a.antiquant_offset,
      .group_sizes =
          weight_only ? at::IntArrayRef(rows_of_a_scale) : at::IntArrayRef(a.group_sizes),
      .rounds_weight = true};
  const at::ScalarType dtype = check_all_reduce(call, a, product);
  c10::SymDimVector sizes(a.x1.sym_sizes().begin(), a.x1.sym_sizes().end());
  sizes.back() = product.check(call);
  check_transport_scales(call, a, dtype);
  if (a.x3.defined()) call.check_like(a.x3, sizes, dtype);
  Tensor result = call.empty(sizes, dtype);
  if (call.is_meta()) return result;

  const Ranks ranks(call, a.hcom);
  product.write(call, result.flatten(0, -2));
  ranks.all_reduce(a.x3.defined() ? result.add_(a.x3) : result);
  return result;
}

TwoTensors all_gather_base_mm(const Call& call, const args::ShardedMatmul& a) {
  return gather_and_multiply(call, a, base_shard(call, a));
}

ThreeTensors all_gather_quant_mm(const Call& call, const args::ShardedMatmul& a) {
  const auto [y, gathered] = gather_and_multiply(call, a, quantised_shard(call, a));
  return {y, gathered, amax_of(call, a)};
}

Tensor mm_reduce_scatter_base(const Call& call, const args::ShardedMatmul& a) {
  return multiply_and_scatter(call, a, base_shard(call, a));
}

TwoTensors quant_mm_reduce_scatter(const Call& call, const args::ShardedMatmul& a) {
  return {multiply_and_scatter(call, a, quantised_shard(call, a)), amax_of(call, a)};
}

}  // namespace foothill::ops::collective
