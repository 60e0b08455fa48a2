// The card's refusals and findings for an ATen operator that has an own kernel. As a rule, and not
// part of the kernel, they apply to fake tensors too, and never to another kernel's steps.
#pragma once

#include <optional>

#include "dispatch/operator_info.h"
#include "ops/framework/call.h"
#include "runtime/kernel_scope.h"

namespace foothill::ops {

// The arguments of any form of the operator. They may be bad input, which the kernel will explain.
class AtenArguments {
 public:
  AtenArguments(const c10::FunctionSchema& schema, dispatch::ConstValues values)
      : schema_(schema), values_(values) {}

  // None if this form lacks it.
  const c10::IValue& operator[](std::string_view name) const;
  Argument tensor(std::string_view name) const;

  // Its inputs are the tensors that are given, outputs aside.
  Call call(std::string_view op) const;

 private:
  const c10::FunctionSchema& schema_;
  dispatch::ConstValues values_;
};

// For a dispatch::RuleFor. The card would have stopped at an earlier refusal, so none follows it.
template <void (*kCheck)(std::string_view op, const AtenArguments&)>
dispatch::Rule aten_rule(const dispatch::OperatorInfo& op) {
  return [&schema = op.schema, name = op.name](dispatch::ConstValues values,
                                               dispatch::Verdict& verdict) {
    std::optional<runtime::KernelScope> after_a_refusal;
    if (verdict.refused)
      after_a_refusal.emplace(runtime::KernelScope::Traits{.already_refused = true});
    kCheck(name, AtenArguments(schema, values));
  };
}

}  // namespace foothill::ops
