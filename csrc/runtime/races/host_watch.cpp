#include "runtime/races/host_watch.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>

#include "chips/operators.h"
#include "runtime/kernel_scope.h"
#include "runtime/races/detector.h"

namespace foothill::runtime::races {
namespace {

// A composite's steps come by themselves, and it may only want its argument's shape.
bool touches_values(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  if (schema.name() == "aten::copy_") return true;
  return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) && !op.hasTag(at::Tag::inplace_view) &&
         std::ranges::none_of(schema.returns(), is_view) &&
         !chips::lists("is_set_to is_pinned resize set", chips::stem_of(schema.name()));
}

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  if (KernelScope::active()) return nullptr;
  c10::SmallVector<std::pair<size_t, Use>, 2> uses;
  bool is_launch = false;
  const auto look_at = [&](size_t argument, const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) return;
    is_launch |= !value.toTensor().is_cpu();
    if (is_launch) return;
    if (auto use = use_of(value.toTensor(), true, false)) uses.emplace_back(argument, *use);
  };
  const auto inputs = call.inputs();
  for (size_t i = 0; i < inputs.size() && !is_launch; ++i) {
    look_at(i, inputs[i]);
    if (!inputs[i].isList()) continue;
    for (const c10::IValue& item : inputs[i].toListRef()) look_at(i, item);
  }
  if (is_launch || uses.empty()) return nullptr;
  const auto name = call.operator_name();
  const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!op || !touches_values(*op)) return nullptr;
  const auto& arguments = op->schema().arguments();
  if (inputs.size() != arguments.size()) return nullptr;
  const char* label = label_of_operator(chips::stem_of(op->schema().name()));
  for (auto& [index, use] : uses) {
    const c10::AliasInfo* alias = arguments[index].alias_info();
    use.writes = alias != nullptr && alias->isWrite();
    note_host_access(label, use);
  }
  return nullptr;
}

}  // namespace

std::atomic<bool> watching_host = false;

void watch_host_operators(bool on) {
  static at::CallbackHandle handle = 0;
  watching_host = on;
  if (on) {
    handle = at::addGlobalCallback(at::RecordFunctionCallback(before_operator)
                                       .needsInputs(true)
                                       .scopes({at::RecordScope::FUNCTION}));
  } else {
    at::removeCallback(handle);
  }
}

}  // namespace foothill::runtime::races
