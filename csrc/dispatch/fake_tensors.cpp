#include "dispatch/fake_tensors.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "dispatch/registration.h"
#include "dispatch/rules/conversions.h"

namespace foothill::dispatch {
namespace {

bool is_factory(const c10::OperatorHandle& op) {
  const std::string name = c10::toString(op.operator_name());
  return name == "aten::empty.memory_format" || name == "aten::empty_strided";
}

}  // namespace

Route route_of(const c10::OperatorHandle& op) {
  using c10::DispatchKey;
  const auto has = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  if (is_factory(op) || is_launched(op)) return Route::kRehearsed;
  if (has(DispatchKey::CompositeImplicitAutograd)) return Route::kComposite;
  const bool has_steps = has(DispatchKey::CompositeExplicitAutograd) ||
                         has(DispatchKey::CompositeExplicitAutogradNonFunctional);
  if (!op.schema().name().starts_with("aten::")) {
    const bool delegated = has(DispatchKey::CPU) && !has(DispatchKey::PrivateUse1) && !has_steps;
    return delegated ? Route::kRehearsed : Route::kNoRules;
  }
  const auto& returns = op.schema().returns();
  const c10::AliasInfo* alias = returns.empty() ? nullptr : returns[0].alias_info();
  const bool is_view = (alias != nullptr && !alias->isWrite()) || op.hasTag(at::Tag::inplace_view);
  return has_steps && !is_view ? Route::kSteps : Route::kNoRules;
}

OperatorInfo rules_of(const c10::OperatorHandle& op) {
  if (!is_factory(op)) return describe(op);
  OperatorInfo info(op.schema());
  info.name = "empty";
  info.adds_name_to_errors = false;
  if (const auto index = op.schema().argumentIndexWithName("memory_format")) {
    info.rules = {[index = *index](ConstValues arguments, Verdict& /*verdict*/) {
      check_empty_format(arguments[index].toOptional<c10::MemoryFormat>());
    }};
  }
  return info;
}

}  // namespace foothill::dispatch
