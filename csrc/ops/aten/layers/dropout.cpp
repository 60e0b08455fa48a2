// Dropout, with the numbers that a seed gives on the CPU.
#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_dropout_cpu_dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <cmath>
#include <utility>

#include "chips/rules/layers.h"
#include "dispatch/inner_steps.h"
#include "dispatch/launch.h"
#include "dispatch/registration.h"
#include "ops/framework/aten_rule.h"
#include "ops/framework/tensors.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

// PyTorch's dropout calls native_dropout, and never shows the program its mask.
thread_local bool mask_stays_hidden = false;

// Only a random mask is packed. One of all ones or all zeros is bool on the card too.
void dropout_mask_rule(std::string_view op, const AtenArguments& arguments) {
  const double p = arguments["p"].toDouble();
  const c10::IValue& train = arguments["train"];
  if (!mask_stays_hidden && p > 0 && p < 1 && (train.isNone() || train.toBool())) {
    arguments.call(op).record(chips::rules::kDropoutMaskIsPacked);
  }
}

auto hide_mask() {
  return c10::make_scope_exit(
      [before = std::exchange(mask_stays_hidden, true)] { mask_stays_hidden = before; });
}

void dropout_gradient_rule(std::string_view op, const AtenArguments& arguments) {
  if (arguments["scale"].toDouble() > 1 && !dispatch::is_autograds_step()) {
    arguments.call(op).record(chips::rules::kDropoutGradientReadsBits);
  }
}

const dispatch::RuleFor kDropoutRules[] = {
    {"native_dropout", aten_rule<dropout_mask_rule>},
    {"native_dropout_backward", aten_rule<dropout_gradient_rule>}};

// The CPU's recipe, which is quicker here than a boolean mask and rounds as the CPU does.
Tensor dropout(const Tensor& input, double p, bool train) {
  if (!train || p <= 0 || p >= 1 || std::isnan(p) || !runtime::is_plain(input) ||
      input.is_nested() || !input.is_floating_point() || input.numel() == 0) {
    const auto hidden = hide_mask();
    return at::native::dropout(input, p, train);
  }
  runtime::memory::OneKernel memory;
  Tensor noise = at::empty_like(input);
  // The card keeps a bit for each element, in words of 128.
  memory.count_as(noise, (input.numel() + 127) / 128 * 16);
  if (runtime::streams::any_diverted()) {
    // A card can capture dropout, but not bernoulli_.
    dispatch::launch("dropout", {}, {noise}, [&] { noise.bernoulli_(1 - p); });
  } else {
    noise.bernoulli_(1 - p);
  }
  Tensor result = input * noise.div_(1 - p);
  memory.count_results();
  return result;
}

// torch.func has a dropout of its own, which comes before the device's.
class TransformedDropout final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  c10::Stack* stack) const {
    const auto hidden = hide_mask();
    stock_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction stock_ =
      c10::Dispatcher::singleton()
          .findSchemaOrThrow("aten::dropout", "")
          .getComputedKernelForDispatchKey(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
};

Tensor masked_scale(const Tensor& self, const Tensor& mask, double scale) {
  const Call call("_masked_scale", {{"self", self}, {"mask", mask}});
  call.check_dtype({"self", self}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  call.check_dtype({"mask", mask}, {at::kByte, at::kBool});
  return (self.to(wide_dtype(self)) * mask * scale).to(self.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("dropout", TORCH_FN(dropout));
  m.impl("_masked_scale", masked_scale);
  // It has no generator argument, so delegation would draw from the CPU's stream.
  m.impl("native_dropout", TORCH_FN(at::cpu::native_dropout));
}

TORCH_LIBRARY_IMPL(aten, FuncTorchDynamicLayerFrontMode, m) {
  const dispatch::QuietOverrides quiet;
  m.impl("dropout",
         torch::CppFunction::makeFromBoxedFunctor(std::make_unique<TransformedDropout>()));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("dropout", TORCH_FN(dropout));
}

}  // namespace foothill::ops
