#include "ops/framework/table/registration.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <iterator>

#include "delegate/values.h"
#include "ops/framework/table/autograd.h"
#include "ops/framework/table/operator.h"

namespace foothill::ops {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using table::Operator;
using table::Role;

// The one boxed kernel, of every operator at every key.
class TableKernel final : public c10::OperatorKernel {
 public:
  using Body = void (*)(const Operator&, DispatchKeySet, Stack&);

  TableKernel(const Operator& op, Body body) : op_(op), body_(body) {}

  // Only TorchScript keeps other values under a call's arguments.
  void operator()(const c10::OperatorHandle& /*handle*/, DispatchKeySet keys, Stack* stack) const {
    const size_t arity = op_.schema().arguments().size();
    if (stack->size() == arity) return body_(op_, keys, *stack);
    Stack own = torch::jit::pop(*stack, arity);
    body_(op_, keys, own);
    std::ranges::move(own, std::back_inserter(*stack));
  }

 private:
  const Operator& op_;
  Body body_;
};

void launch_body(const Operator& op, DispatchKeySet /*keys*/, Stack& stack) {
  op.launch(stack);
}

void meta_body(const Operator& op, DispatchKeySet /*keys*/, Stack& stack) {
  op.rehearse(stack);
}

void composite_body(const Operator& op, DispatchKeySet /*keys*/, Stack& stack) {
  op.compose(stack);
}

void functional_body(const Operator& op, DispatchKeySet /*keys*/, Stack& stack) {
  op.write_through_functional(stack);
}

void front_body(const Operator& op, DispatchKeySet keys, Stack& stack) {
  op.run_front(stack, [&](Stack& values) { table::run_with_autograd(op, keys, values); });
}

void version_body(const Operator& op, DispatchKeySet keys, Stack& stack) {
  Stack written;
  for (const size_t index : op.written()) written.push_back(stack[index]);
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.handle().redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  for (const c10::IValue& value : written) {
    delegate::for_each_tensor(
        value, [](const Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); });
  }
}

// Out forms get no tag: Inductor would call them in place of their functional forms, and garbles
// any list among the arguments when it does.
std::vector<at::Tag> tags_of(const Operator& op) {
  // Fake tensors refuse this tag, where a compiler would otherwise drop or move the call.
  if (op.entry().stateful) return {at::Tag::data_dependent_output};
  if (op.entry().random) return {at::Tag::nondeterministic_seeded};
  if (!std::empty(op.entry().writes)) return {at::Tag::maybe_aliasing_or_mutating};
  return {};
}

void register_kernels(torch::Library& library, const std::string& name, const Operator& op) {
  const table::Entry& entry = op.entry();
  const auto add = [&](DispatchKey key, TableKernel::Body body) {
    library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                                        std::make_unique<TableKernel>(op, body))));
  };
  if (entry.role == Role::kComposite) {
    return add(DispatchKey::CompositeImplicitAutograd, composite_body);
  }
  add(DispatchKey::CPU, launch_body);  // Which explains itself, unless `on_cpu` allows the call.
  add(DispatchKey::PrivateUse1, launch_body);
  add(DispatchKey::Meta, meta_body);
  if (entry.front != nullptr) {
    add(DispatchKey::Autograd, front_body);
  } else if (!entry.backward.op.empty() || entry.role == Role::kGradient || !op.written().empty()) {
    add(DispatchKey::Autograd, table::run_with_autograd);
  } else {
    library.impl(name.c_str(), DispatchKey::Autograd,
                 torch::autograd::autogradNotImplementedFallback());
  }
  if (op.written().empty()) return;
  add(DispatchKey::ADInplaceOrView, version_body);
  for (const auto key :
       {DispatchKey::Functionalize, DispatchKey::Negative, DispatchKey::Conjugate}) {
    add(key, functional_body);
  }
  // The schema hides a write. With this kernel and its tag, tracers take the operator apart before
  // they rely on the schema.
  if (!std::empty(entry.writes)) add(DispatchKey::CompositeImplicitAutograd, functional_body);
}

}  // namespace

void register_table() {
  auto& libraries = *new std::map<std::string, torch::Library>;
  const auto library_of = [&](const std::string& name) -> torch::Library& {
    const std::string space = name.substr(0, name.find(':'));
    return libraries
        .try_emplace(space, torch::Library::FRAGMENT, space, std::nullopt, __FILE__, __LINE__)
        .first->second;
  };
  for (const auto& family : table::Family::all()) {
    for (const table::Entry& entry : family) {
      const std::string_view schema = entry.schema;
      Operator::all().try_emplace(std::string(schema.substr(0, schema.find('('))), entry);
    }
  }
  for (const auto& [name, op] : Operator::all()) {
    const std::vector<at::Tag> tags = tags_of(op);
    library_of(name).def(c10::FunctionSchema(op.schema()), tags);
  }
  for (auto& [name, op] : Operator::all()) {
    op.link();
    register_kernels(library_of(name), name, op);
  }
}

}  // namespace foothill::ops
