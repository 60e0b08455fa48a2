// Runs an operator with PyTorch's CPU kernel, on the npu tensors' own memory.
//
// This is the one seam between the device and whatever computes for it.
#pragma once

#include <ATen/core/boxing/impl/boxing.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>

#include <type_traits>

namespace foothill::delegate {

class Delegated final : public c10::OperatorKernel {
 public:
  explicit Delegated(const c10::FunctionSchema& schema);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const;

 private:
  struct Role {
    bool written;
    bool may_be_on_cpu;
    bool is_generator;
  };
  class Arguments;

  c10::SmallVector<Role, 12> roles_;
};

// For an own kernel that leaves some calls to PyTorch's:
//   return delegate::call<at::_ops::var_correction>(self, dim, correction, keepdim);
// Out and in-place forms give nothing back, since the caller has the tensor.
template <class Op, class Signature = typename Op::schema>
inline constexpr auto call = nullptr;

template <class Op, class Result, class... Args>
inline constexpr auto call<Op, Result(Args...)> = [](Args... args) {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
  static const auto* const kernel = new Delegated(op.schema());
  c10::Stack stack = c10::impl::boxArgs<Args...>(std::forward<Args>(args)...);
  (*kernel)(op, {}, &stack);
  if constexpr (!std::is_void_v<Result> && !std::is_reference_v<Result> &&
                !c10::impl::is_tuple_of_mutable_tensor_refs<Result>::value) {
    return c10::impl::PopResult<Result>::call(stack);
  }
};

}  // namespace foothill::delegate
