// The products that sequence parallelism fuses with an all-to-all, which trades rows for columns.
#include "ops/framework/collectives.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/npu/collective/operators.h"
#include "ops/npu/collective/scale_modes.h"
#include "runtime/machine.h"

namespace foothill::ops::collective {
namespace {

// `axes` is the one direction that the operator has.
void check_exchange(const Call& call, const args::AllToAllMatmul& a, at::IntArrayRef axes) {
  check_matrix(call, a.x1);
  check_matrix(call, a.x2);
  check_range(call, "world_size", a.world_size, 1, INT16_MAX);
  call.check(a.all2all_axes.empty() || axes.equals(a.all2all_axes), kOpsValue,
             "all2all_axes must be None or ", axes, ", but got ", at::IntArrayRef(a.all2all_axes));
  if (a.comm_quant_dtype.value_or(-1) != -1) {
    runtime::not_implemented(c10::str(call.op(), " with a comm_quant_dtype, which is unpublished"));
  }
}

void check_divides(const Call& call, const args::AllToAllMatmul& a, const c10::SymInt& size,
                   std::string_view what) {
  call.check(size % a.world_size == 0, kOpsParam, "world_size (", a.world_size,
             ") must divide the ", what, " (", size, ")");
}

// Meta tensors go nowhere.
Tensor exchanged(const Call& call, const args::AllToAllMatmul& a, const Tensor& rows) {
  if (call.is_meta()) return call.empty_like(rows);
  return Ranks(call, a.hcom, "world_size", a.world_size).all_to_all(rows);
}

// [world * m, k, ...] to [m, world * k, ...].
Tensor side_by_side(const args::AllToAllMatmul& a, const Tensor& rows) {
  return rows.unflatten_symint(0, {a.world_size, rows.sym_size(0) / a.world_size})
      .transpose(0, 1)
      .flatten(1, 2)
      .contiguous();
}

Product product_in(const Call& call, const args::AllToAllMatmul& a) {
  return {.x = operand_of(call, a.x1, a.x1_scale, {"x1_dtype", a.x1_dtype},
                          {"x1_scale_dtype", a.x1_scale_dtype}),
          .weight = operand_of(call, a.x2, a.x2_scale, {"x2_dtype", a.x2_dtype},
                               {"x2_scale_dtype", a.x2_scale_dtype}),
          .bias = a.bias,
          .group_sizes = a.group_sizes};
}

// Checks the modes, and gives the dtype of the result.
at::ScalarType check_quantised(const Call& call, const args::AllToAllMatmul& a, const Product& p,
                               int64_t x1_mode) {
  check_scale_mode(call, "x1_quant_mode", x1_mode, p.x);
  check_scale_mode(call, "x2_quant_mode", a.x2_quant_mode.value_or(kPerChannel), p.weight);
  if (x1_mode == kMeasuredPerToken) call.check_dtype(a.x1, {at::kHalf, at::kBFloat16});
  return a.y_dtype.value_or(-1) == -1 ? at::kFloat
                                      : float_dtype_named(call, "y_dtype", a.y_dtype.value_or(0));
}

Tensor local_result(const Call& call, const args::AllToAllMatmul& a, Product p, bool measures,
                    at::ScalarType dtype) {
  if (measures) {
    const Encoding to = narrow_target(
        call, "x1_quant_dtype", a.x1_quant_dtype.value_or(static_cast<int64_t>(at::kFloat8_e5m2)));
    const auto [codes, scales] = quantized_rows(call, p.x.codes, to, largest(to.quantized_code()));
    p.x = {{a.x1.name, codes}, to, {a.x1_scale.name, scales}};
  }
  return p.result(call, dtype);
}

TwoTensors exchange_and_multiply(const Call& call, const args::AllToAllMatmul& a, Product p,
                                 bool measures, at::ScalarType dtype) {
  check_exchange(call, a, {-2, -1});
  check_divides(call, a, a.x1.sym_size(0), "rows of x1");
  if (p.x.microscaled) {
    const c10::SymInt k = a.x1.sym_size(1) * p.x.encoding.values_per_element();
    call.check(k % (2 * kMxBlock) == 0, kOpsParam,
               "MX scales need rows that are a multiple of 64 long, but got ", k);
    call.check_shape(p.x.scale, {a.x1.sym_size(0), k / (2 * kMxBlock), 2});
    p.x.scale = {a.x1_scale.name, side_by_side(a, exchanged(call, a, p.x.scale))};
  }
  p.x.codes = {a.x1.name, side_by_side(a, exchanged(call, a, a.x1))};
  return {local_result(call, a, p, measures, dtype),
          a.all2all_out_flag ? Tensor(p.x.codes) : Tensor()};
}

Tensor multiply_and_exchange(const Call& call, const args::AllToAllMatmul& a, const Product& p,
                             bool measures, at::ScalarType dtype) {
  check_exchange(call, a, {-1, -2});
  const Tensor y = local_result(call, a, p, measures, dtype);
  check_divides(call, a, y.sym_size(1), "columns of x2");
  const Tensor shares = y.unflatten_symint(1, {a.world_size, y.sym_size(1) / a.world_size});
  return exchanged(call, a, shares.transpose(0, 1).flatten(0, 1));
}

}  // namespace

TwoTensors all_to_all_matmul(const Call& call, const args::AllToAllMatmul& a) {
  call.check_dtype(a.x2, {a.x1.scalar_type()});
  return exchange_and_multiply(call, a, product_in(call, a), /*measures=*/false,
                               a.x1.scalar_type());
}

Tensor matmul_all_to_all(const Call& call, const args::AllToAllMatmul& a) {
  call.check_dtype(a.x2, {a.x1.scalar_type()});
  return multiply_and_exchange(call, a, product_in(call, a), /*measures=*/false,
                               a.x1.scalar_type());
}

TwoTensors all_to_all_quant_matmul(const Call& call, const args::AllToAllMatmul& a) {
  const int64_t mode = a.x1_quant_mode.value_or(kMeasuredPerToken);
  if (a.x1_scale.defined() && mode != kPerTensor && mode != kMicroscaled) {
    runtime::not_implemented(
        c10::str(call.op(), " with an x1_scale in x1_quant_mode ", mode, ", which is unpublished"));
  }
  const Product p = product_in(call, a);
  return exchange_and_multiply(call, a, p, mode == kMeasuredPerToken,
                               check_quantised(call, a, p, mode));
}

Tensor quant_matmul_all_to_all(const Call& call, const args::AllToAllMatmul& a) {
  const int64_t mode = a.x1_quant_mode.value_or(kPerToken);
  const Product p = product_in(call, a);
  return multiply_and_exchange(call, a, p, mode == kMeasuredPerToken,
                               check_quantised(call, a, p, mode));
}

}  // namespace foothill::ops::collective
