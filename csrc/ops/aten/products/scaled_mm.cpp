// PyTorch's scaled float8 products. The card hands their scales to the kernels of npu_quant_matmul
// and npu_grouped_matmul, so it takes those operators' layouts, and shapes decide what a scale
// covers, whatever the recipe. Source: Ascend/op-plugin, Scaled*MmKernelNpuOpApi.cpp.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <algorithm>

#include "ops/framework/aten_rule.h"
#include "ops/framework/bounds.h"
#include "ops/framework/row_groups.h"
#include "ops/framework/scaled_matmul.h"

namespace foothill::ops {
namespace {

// The second versions take a list of scales.
Argument first_tensor(const AtenArguments& arguments, std::string_view name) {
  const c10::IValue& value = arguments[name];
  if (!value.isTensorList() || value.toTensorList().empty()) return arguments.tensor(name);
  return {name, value.toTensorList().get(0)};
}

std::vector<int64_t> integers_in(const c10::IValue& list) {
  return list.isNone() ? std::vector<int64_t>() : list.toIntVector();
}

ScaledOperand operand(const Call& call, const AtenArguments& arguments, std::string_view name,
                      std::string_view scale_name) {
  const Argument codes = arguments.tensor(name);
  const Argument scale = first_tensor(arguments, scale_name);
  const c10::IValue& scales = arguments[scale_name];
  const size_t count = scales.isTensorList() ? scales.toTensorList().size() : 1;
  call.check(count == 1, kOpsParam, scale_name, " must hold one tensor, but holds ", count);
  call.check_dtype(codes, {at::kFloat8_e4m3fn, at::kFloat8_e5m2});
  call.check_dtype(scale, {at::kFloat, at::kFloat8_e8m0fnu});
  const bool microscaled = scale.scalar_type() != at::kFloat;
  return {.codes = codes,
          .encoding = encoding_of(codes.scalar_type()),
          .scale = {scale_name, scale.dim() == 0 ? scale.reshape({1}) : Tensor(scale)},
          .microscaled = microscaled};
}

void check_options(const Call& call, const AtenArguments& arguments, int64_t mat2_rank) {
  for (const std::string_view name : {"swizzle_a", "swizzle_b"}) {
    const std::vector<int64_t> swizzles = integers_in(arguments[name]);
    call.check(std::ranges::all_of(swizzles, [](int64_t each) { return each == 0; }), kOpsParam,
               name, " must be NO_SWIZZLE, since the card reads scales in plain order, but got ",
               at::IntArrayRef(swizzles));
  }
  const std::vector<int64_t> axes = integers_in(arguments["contraction_dim"]);
  const bool of_self = axes.empty() || axes[0] == 1 || axes[0] == -1;
  const bool of_mat2 = axes.size() < 2 || axes[1] == mat2_rank - 2 || axes[1] == -2;
  call.check(axes.size() <= 2 && of_self && of_mat2, kOpsParam,
             "contraction_dim must name the columns of self and the rows of mat2, but got ",
             at::IntArrayRef(axes));
}

Tensor plain_product(const Call& call, const AtenArguments& arguments) {
  const ScaledOperand a = operand(call, arguments, "self", "scale_a");
  const ScaledOperand b = operand(call, arguments, "mat2", "scale_b");
  check_matrix(call, a.codes);
  check_matrix(call, b.codes);
  check_options(call, arguments, 2);
  const ScaledMatmul matmul(call, a, b, {});
  const Argument bias = arguments.tensor("bias");
  const Argument divisor = arguments.tensor("scale_result");
  if (bias.defined()) {
    call.check_dtype(bias, {at::kFloat, at::kHalf, at::kBFloat16});
    call.check(bias.numel() == b.codes.size(1), kOpsParam, "bias must have ", b.codes.size(1),
               " elements, but has shape ", bias.sizes());
  }
  if (divisor.defined()) {
    call.check_dtype(divisor, {at::kFloat});
    call.check(divisor.numel() == 1, kOpsParam,
               "scale_result must have one element, but has shape ", divisor.sizes());
  }
  const auto dtype =
      arguments["out_dtype"].toOptional<at::ScalarType>().value_or(a.codes.scalar_type());
  const Tensor y = matmul.product();
  if (bias.defined()) y.add_(bias.flatten());
  // As in PyTorch, only a float8 result is scaled.
  if (divisor.defined() && c10::isFloat8Type(dtype)) y.div_(divisor.flatten());
  return y.to(dtype);
}

// y[rows of g] = self[rows of g] @ mat2[g]. Rows that no group covers are zero.
Tensor grouped_product(const Call& call, const AtenArguments& arguments) {
  const ScaledOperand a = operand(call, arguments, "self", "scale_a");
  ScaledOperand b = operand(call, arguments, "mat2", "scale_b");
  const Argument offs = arguments.tensor("offs");
  call.check(a.codes.dim() == 2 && b.codes.dim() == 3, kOpsParam,
             "the card groups only the rows of a 2-D self, for a 3-D mat2, but got shapes ",
             a.codes.sizes(), " and ", b.codes.sizes());
  check_options(call, arguments, 3);
  for (const std::string_view name : {"bias", "scale_result"}) {
    call.check(!arguments.tensor(name).defined(), kOpsParam, name, " must be None");
  }
  const auto dtype = arguments["out_dtype"].toOptional<at::ScalarType>().value_or(at::kBFloat16);
  call.check(dtype == at::kBFloat16, kOpsType, "out_dtype must be bfloat16, but got ",
             dtype_name(dtype));
  const int64_t m = a.codes.size(0);
  const int64_t k = a.codes.size(1);
  const int64_t count = b.codes.size(0);
  const int64_t n = b.codes.size(2);
  const int64_t pairs = (k + 2 * kMxBlock - 1) / (2 * kMxBlock);
  call.check_shape(b.codes, {count, k, n});
  call.check_given(offs);
  call.check_like(offs, {count}, at::kInt);
  call.check_dtype(b.scale, {a.scale.scalar_type()});
  if (a.microscaled) {
    if (count == 1 && b.scale.dim() == 3) b.scale = {b.scale.name, b.scale.unsqueeze(0)};
    call.check_shape(a.scale, {m, pairs, 2});
    call.check_shape(b.scale, {count, pairs, n, 2});
  } else {
    call.check_shape(a.scale, {m});
    call.check_shape(b.scale, {count, n});
  }

  const RowGroups groups(call, offs, m, RowGroups::kEnds);
  Tensor y = call.empty({m, n}, dtype).zero_();
  for (int64_t group = 0; group < count; ++group) {
    const ScaledOperand rows{{a.codes.name, groups.slice(a.codes, group)},
                             a.encoding,
                             {a.scale.name, groups.slice(a.scale, group)},
                             a.microscaled};
    const ScaledOperand weight{
        {b.codes.name, b.codes[group]}, b.encoding, {b.scale.name, b.scale[group]}, b.microscaled};
    groups.slice(y, group).copy_(ScaledMatmul(call, rows, weight, {}).product());
  }
  return y;
}

// Boxed, since the second versions' C++ signatures differ between releases of PyTorch.
template <Tensor (*kCompute)(const Call&, const AtenArguments&)>
void boxed(const c10::OperatorHandle& op, c10::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const AtenArguments arguments(op.schema(), dispatch::ConstValues(*stack).last(count));
  const auto input = [&](std::string_view name) { return first_tensor(arguments, name); };
  const Call call(std::string_view(op.schema().name()).substr(std::size("aten::") - 1),
                  {input("self"), input("mat2"), input("scale_a"), input("scale_b"), input("offs"),
                   input("bias"), input("scale_result")});
  Tensor result = kCompute(call, arguments);
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(result));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const char* name : {"_scaled_mm", "_scaled_mm_v2"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<boxed<plain_product>>());
  }
  for (const char* name : {"_scaled_grouped_mm", "_scaled_grouped_mm_v2"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<boxed<grouped_product>>());
  }
}

}  // namespace foothill::ops
