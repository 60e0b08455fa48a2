// Products with something fused in: transposes, an activation or an accumulation.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/matmul.h>

#include <algorithm>
#include <array>

#include "dispatch/rules/dtypes.h"
#include "ops/framework/overlap.h"
#include "ops/framework/packed_weight.h"
#include "ops/framework/scales.h"
#include "ops/framework/tensors.h"
#include "ops/npu/linear/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::linear {
namespace {

using Order = std::array<int64_t, 3>;

// The first of the orders is the default.
Tensor in_order(const Call& call, const Argument& operand, const Named<at::IntArrayRef>& order,
                const Order& usual, const Order& other) {
  call.check(operand.dim() == 3, kOpsParam, operand.name, " must have 3 dimensions, but got ",
             operand.sym_sizes());
  call.check(order.empty() || order.equals(usual) || order.equals(other), kOpsValue, order.name,
             " should be ", at::IntArrayRef(usual), " or ", at::IntArrayRef(other), ", but got ",
             at::IntArrayRef(order));
  return operand.permute(order.empty() ? at::IntArrayRef(usual) : at::IntArrayRef(order));
}

Tensor row_of(const Call& call, const std::vector<float>& values) {
  Tensor row = call.empty({std::ssize(values)}, at::kFloat);
  std::ranges::copy(values, row.mutable_data_ptr<float>());
  return row;
}

// y is float32, and has a column for each of the packed scales.
Tensor requantized(const Call& call, const Tensor& y, const Tensor& scale) {
  const int64_t columns = y.size(-1);
  y.mul_(row_of(call, floats_of(scale, columns))).round_();
  y.add_(row_of(call, offsets_of(scale, {}, columns)));
  return y.nan_to_num_().clamp_(-128, 127).to(at::kChar);
}

}  // namespace

Tensor transpose_batchmatmul(const Call& call, const args::TransposeBatchmatmul& a) {
  const Tensor x = in_order(call, a.input, a.perm_x1, {0, 1, 2}, {1, 0, 2});
  const Tensor w = in_order(call, a.weight, a.perm_x2, {0, 1, 2}, {0, 2, 1});
  call.check(a.perm_y.empty() || a.perm_y.equals({1, 0, 2}), kOpsValue,
             "perm_y should be [1, 0, 2], but got ", at::IntArrayRef(a.perm_y));
  call.check(x.sym_size(0) == w.sym_size(0) && x.sym_size(2) == w.sym_size(1), kOpsParam,
             "once permuted, input and weight must be [B, M, K] and [B, K, N], but are ",
             x.sym_sizes(), " and ", w.sym_sizes());
  call.check_dtype(a.weight, {x.scalar_type()});
  const c10::SymInt batch = x.sym_size(0);
  const c10::SymInt rows = x.sym_size(1);
  const c10::SymInt columns = w.sym_size(2);
  const int64_t parts = a.batch_split_factor.value_or(1);
  call.check(parts == 1 || (parts > 1 && !a.scale.defined() && batch * columns % parts == 0),
             kOpsValue, "batch_split_factor must divide B * N, which is ", batch * columns,
             ", and be 1 with a scale, but got ", parts);
  if (a.bias.defined()) call.check_broadcasts(a.bias, {batch, rows, columns});
  if (a.scale.defined()) call.check_shape(a.scale, {batch * columns});
  if (x.scalar_type() == at::kFloat) dispatch::report_float32_product(call.op());

  Tensor y = call.empty(c10::SymIntArrayRef({rows, batch, columns}),
                        a.scale.defined() ? at::kFloat : x.scalar_type());
  if (!call.is_meta()) {
    multiply_matrices({x.size(0), x.size(1), x.size(2), w.size(2)}, x, w,
                      {write_matrices(y.transpose(0, 1)), 1, 1, read_matrices(a.bias)});
  }
  if (parts == 1 && !a.scale.defined()) return y;
  const Tensor split = y.view_symint({rows, parts, batch * columns / parts});
  if (parts > 1) return split.transpose(0, 1).clone(at::MemoryFormat::Contiguous);
  return call.is_meta() ? call.empty(split.sym_sizes(), at::kChar)
                        : requantized(call, split, a.scale);
}

Tensor fused_matmul(const Call& call, const args::FusedMatmul& a) {
  const std::string_view step = a.fused_op_type;
  call.check(a.x1.dim() >= 2 && a.x2.dim() >= 2 && a.x1.sym_size(-1) == a.x2.sym_size(-2),
             kOpsParam, "x1 and x2 must be [..., M, K] and [..., K, N], but have shapes ",
             a.x1.sym_sizes(), " and ", a.x2.sym_sizes());
  call.check_dtype(a.x2, {a.x1.scalar_type()});
  c10::SymDimVector sizes = at::infer_size_symdimvector(a.x1.sym_sizes().slice(0, a.x1.dim() - 2),
                                                        a.x2.sym_sizes().slice(0, a.x2.dim() - 2));
  sizes.append({a.x1.sym_size(-2), a.x2.sym_size(-1)});
  const bool is_binary = step == "add" || step == "mul";
  call.check(a.x3.defined() == is_binary, kOpsParam,
             "x3 must be given for add and mul, and only for them, but fused_op_type is '", step,
             "'");
  for (const Argument& operand : call.inputs().slice(2)) call.check_broadcasts(operand, sizes);
  const at::ScalarType dtype = step == "16cast32" ? at::kFloat : a.x1.scalar_type();
  if (a.x1.scalar_type() == at::kFloat) dispatch::report_float32_product(call.op());
  if (call.is_meta()) return call.empty(sizes, dtype);

  Tensor y = at::matmul(a.x1.to(at::kFloat), a.x2.to(at::kFloat));
  if (a.bias.defined()) y.add_(a.bias);
  // The front end asks for an unrounded product only with x3, in PyTorch's compatible mode.
  if (!is_binary || !runtime::uses_compatible_impl()) y = y.to(dtype);
  if (is_binary) step == "add" ? y.add_(a.x3) : y.mul_(a.x3);
  if (step.starts_with("gelu")) y = at::gelu(y, step == "gelu_erf" ? "none" : "tanh");
  return y.to(dtype).contiguous();
}

void matmul_add_fp32(const Call& call, const args::MatmulAddFp32& a) {
  call.check(a.x.dim() == 2 && a.weight.dim() == 2 && a.x.sym_size(0) == a.weight.sym_size(0),
             kOpsParam, "x and weight must be [K, M] and [K, N], but have shapes ", a.x.sym_sizes(),
             " and ", a.weight.sym_sizes());
  call.check_dtype(a.weight, {a.x.scalar_type()});
  call.check_like(a.C, {a.x.sym_size(1), a.weight.sym_size(1)}, at::kFloat);
  check_apart(call, {a.C});
  if (call.is_meta()) return;
  multiply_matrices({1, a.x.size(1), a.x.size(0), a.weight.size(1)}, a.x.t(), a.weight,
                    {write_matrices(a.C), 1, 1, read_matrices(a.C)});
}

}  // namespace foothill::ops::linear
