// Comparisons of two tensors. One chip copies a CPU operand to the device, where PyTorch refuses
// it.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <memory>
#include <string>

#include "delegate/delegate.h"
#include "runtime/machine.h"

namespace foothill::ops {
namespace {

constexpr chips::Capability kCpuComparands{"comparisons with a CPU tensor of any size",
                                           chips::k950,
                                           {chips::Evidence::kSource, "EqKernelNpuOpApi.cpp"}};

// A 0-d tensor can stay where it is.
void bring_to_device(c10::IValue& operand, const c10::IValue& partner) {
  const at::Tensor& tensor = operand.toTensor();
  if (tensor.is_cpu() && tensor.dim() > 0 && partner.toTensor().is_privateuseone()) {
    operand = tensor.to(partner.toTensor().device());
  }
}

class Comparison final : public c10::OperatorKernel {
 public:
  explicit Comparison(const c10::FunctionSchema& schema)
      : delegated_(schema), in_place_(schema.name().ends_with('_')) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  c10::Stack* stack) const {
    if (runtime::supports(kCpuComparands)) {
      c10::IValue* operands = &(*stack)[stack->size() - op.schema().arguments().size()];
      bring_to_device(operands[1], operands[0]);
      if (!in_place_) bring_to_device(operands[0], operands[1]);
    }
    delegated_(op, keys, stack);
  }

 private:
  delegate::Delegated delegated_;
  bool in_place_;
};

void implement_comparison(torch::Library& m, const std::string& name, const char* overload) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), overload);
  m.impl(c10::toString(op.operator_name()).c_str(),
         torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Comparison>(op.schema())));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const std::string name : {"eq", "ge", "gt", "le", "lt", "ne"}) {
    implement_comparison(m, name, "Tensor");
    implement_comparison(m, name, "Tensor_out");
    implement_comparison(m, name + "_", "Tensor");
  }
  for (const std::string name : {"maximum", "minimum"}) {
    implement_comparison(m, name, "");
    implement_comparison(m, name, "out");
  }
}

}  // namespace foothill::ops
