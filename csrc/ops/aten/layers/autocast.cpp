// The policies behind the card's autocast lists.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "chips/autocast.h"
#include "delegate/values.h"
#include "runtime/device/device.h"

namespace foothill::ops {
namespace {

using at::Tensor;
using c10::OperatorHandle;
using c10::Stack;
using runtime::kNpu;

constexpr auto kKey = c10::DispatchKey::AutocastPrivateUse1;

size_t first_argument(const OperatorHandle& op, const Stack& stack) {
  return stack.size() - op.schema().arguments().size();
}

void call_in(at::ScalarType dtype, const OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  for (size_t i = first_argument(op, *stack); i < stack->size(); ++i) {
    delegate::map_tensors((*stack)[i], [&](const Tensor& tensor) {
      return at::autocast::cached_cast(dtype, tensor, kNpu);
    });
  }
  op.callBoxed(stack);
}

void in_lower_precision(const OperatorHandle& op, Stack* stack) {
  call_in(at::autocast::get_autocast_dtype(kNpu), op, stack);
}

void in_float32(const OperatorHandle& op, Stack* stack) {
  call_in(at::kFloat, op, stack);
}

void in_widest(const OperatorHandle& op, Stack* stack) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kNpu);
  for (size_t i = first_argument(op, *stack); i < stack->size(); ++i) {
    delegate::for_each_tensor((*stack)[i], [&](const Tensor& tensor) {
      widest = at::autocast::prioritize(widest, tensor, kNpu);
    });
  }
  call_in(widest, op, stack);
}

// `dtype` is the last argument of each.
void in_float32_unless_told(const OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  const Tensor& self = (*stack)[first_argument(op, *stack)].toTensor();
  if (stack->back().isNone() && at::autocast::is_eligible(self, kNpu)) stack->back() = at::kFloat;
  op.callBoxed(stack);
}

// These two have no `dtype`, but a sibling overload that adds one.
void norm_in_float32(const OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  if (!at::autocast::is_eligible((*stack)[first_argument(op, *stack)].toTensor(), kNpu)) {
    op.callBoxed(stack);
    return;
  }
  const bool whole = op.operator_name().overload_name == "Scalar";
  stack->emplace_back(at::kFloat);
  c10::Dispatcher::singleton()
      .findSchemaOrThrow("aten::norm", whole ? "ScalarOpt_dtype" : "ScalarOpt_dim_dtype")
      .callBoxed(stack);
}

void refuse_binary_cross_entropy(const OperatorHandle& /*op*/, Stack* /*stack*/) {
  TORCH_CHECK(false,
              "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
              "autocast. Drop the sigmoid before them, and use binary_cross_entropy_with_logits or "
              "BCEWithLogitsLoss.");
}

template <c10::KernelFunction::BoxedKernelFunction* kPolicy>
void apply(torch::Library& m, c10::ArrayRef<const char*> names) {
  for (const char* name : names) m.impl(name, torch::CppFunction::makeFromBoxedFunction<kPolicy>());
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  apply<in_lower_precision>(m, chips::autocast::kLowerPrecision);
  apply<in_float32>(m, chips::autocast::kFloat32);
  apply<in_float32_unless_told>(m, chips::autocast::kFloat32UnlessTold);
  apply<in_widest>(m, chips::autocast::kWidest);
  apply<norm_in_float32>(m, {"norm.Scalar", "norm.ScalarOpt_dim"});
  apply<refuse_binary_cross_entropy>(m, {"binary_cross_entropy"});
}

}  // namespace foothill::ops
