// The arguments of a boxed call, by name.
//
// The attention operators have up to 48 arguments, and spell the same one in several ways. Reading
// them by name lets one function serve a whole family, and shows which arguments nobody has read.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/framework/call.h"

namespace foothill::ops::attention {

// The spellings of one argument. An operator may have none of them.
using Names = std::initializer_list<std::string_view>;

// An empty list counts as absent.
struct IntegerList {
  std::string_view name;
  std::vector<int64_t> values;

  explicit operator bool() const { return !values.empty(); }
};

inline bool given(const Argument& argument) {
  return argument.defined();
}

class NamedArguments {
 public:
  // Takes the arguments off the stack.
  NamedArguments(const c10::OperatorHandle& op, c10::Stack& stack)
      : schema_(op.schema()), values_(torch::jit::pop(stack, schema_.arguments().size())) {
    for (size_t i = 0; i < values_.size(); ++i)
      outlines_.at(i) = outline(schema_.arguments()[i].name());
  }

  // Without its namespace.
  std::string_view op() const {
    return std::string_view(schema_.name()).substr(schema_.name().rfind(':') + 1);
  }
  const c10::FunctionSchema& schema() const { return schema_; }
  const c10::Stack& values() const { return values_; }

  Argument tensor(Names names) const {
    static const Tensor absent;
    const auto [name, value] = find(names);
    return {name, value == nullptr ? absent : value->toTensor()};
  }

  // It must be given, even where the schema has no say because C++ passed an undefined tensor.
  const Tensor& required(std::string_view name) const {
    const Argument argument = tensor({name});
    if (!given(argument)) runtime::fail(op(), kOpsParam, c10::str(name, " must be given"));
    return *argument.tensor;
  }

  template <class T>
  T get(Names names, const T& absent = {}) const {
    const c10::IValue* value = find(names).second;
    return value == nullptr ? absent : value->to<T>();
  }

  IntegerList list(Names names) const {
    const auto [name, value] = find(names);
    IntegerList list{name, {}};
    if (value == nullptr) return list;
    for (const c10::IValue& entry : value->toListRef()) {
      list.values.push_back(entry.toSymInt().guard_int(__FILE__, __LINE__));
    }
    return list;
  }

  // For arguments that do not bear on the result.
  void accept(Names names) const {
    for (const std::string_view name : names) find({name});
  }

  // Raises for any argument that differs from its default and has not been read.
  void reject_unread() const {
    for (size_t i = 0; i < values_.size(); ++i) {
      const c10::Argument& argument = schema_.arguments()[i];
      const auto& usual = argument.default_value();
      if (read_[i] || !usual || is_absent(values_[i])) continue;
      if (usual->isNone() || values_[i] != *usual) {
        runtime::not_implemented(c10::str("the argument ", argument.name(), " of ", op()));
      }
    }
  }

 private:
  static constexpr size_t kMostArguments = 64;

  static bool is_absent(const c10::IValue& value) {
    return value.isNone() || (value.isTensor() && !value.toTensor().defined());
  }

  // Tells nearly all names apart without comparing their text.
  static uint16_t outline(std::string_view name) { return name.size() << 8 | name.front(); }

  std::pair<std::string_view, const c10::IValue*> find(Names names) const {
    for (const std::string_view name : names) {
      const auto* end = outlines_.begin() + values_.size();
      for (const auto* at = outlines_.begin(); (at = std::find(at, end, outline(name))) != end;
           ++at) {
        const size_t i = at - outlines_.begin();
        if (schema_.arguments()[i].name() != name) continue;
        read_[i] = true;
        return {name, is_absent(values_[i]) ? nullptr : &values_[i]};
      }
    }
    return {*names.begin(), nullptr};
  }

  const c10::FunctionSchema& schema_;
  c10::Stack values_;
  std::array<uint16_t, kMostArguments> outlines_{};
  mutable std::bitset<kMostArguments> read_;
};

// kKernel serves meta tensors too. By default, backward through the operator raises.
template <c10::BoxedKernel::BoxedKernelFunction* kKernel>
void define_boxed(torch::Library& library, const std::string& name, std::string_view arguments,
                  std::string_view results,
                  torch::CppFunction autograd = torch::autograd::autogradNotImplementedFallback(),
                  const std::vector<at::Tag>& tags = {}) {
  library.def(torch::schema(c10::str(name, "(", arguments, ") -> ", results).c_str()), tags);
  for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::Meta}) {
    library.impl(name.c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<kKernel>()));
  }
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Autograd, std::move(autograd)));
}

}  // namespace foothill::ops::attention
