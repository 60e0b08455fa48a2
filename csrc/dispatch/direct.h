// Own kernels for operators that models call so often that a boxed call would cost more than their
// arithmetic. Each takes the plain calls, and declines the rest, which are then delegated:
//
//   Tensor neg(const Tensor& self);  // Undefined if it declines.
//   bool neg_(Tensor& self);         // False if it declines.
//   dispatch::implement_directly<at::_ops::neg, neg>(m);
//
// Either way the call is one launch, with all of its rules.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>
#include <torch/library.h>

#include <array>
#include <string>
#include <type_traits>

#include "dispatch/operator_info.h"
#include "dispatch/registration.h"

namespace foothill::dispatch {

// A kernel may take this as its first argument. A launch would make its result contiguous anyway,
// but an inner step must give PyTorch's strides.
enum class ResultStrides : uint8_t { kContiguous, kPyTorchs };

// Whether a call is an inner step that only has to run: no graph or dry run wants to see it.
bool only_runs();

namespace detail {

class DirectOperator {
 public:
  // Gives a new result, or nothing if it has written its first argument.
  using Step = c10::function_ref<at::Tensor(ResultStrides)>;

  DirectOperator(const char* name, const char* overload);

  at::Tensor launch(Values arguments, Step step) const;
  at::Tensor delegate(ConstValues arguments) const;

 private:
  c10::OperatorHandle handle_;
  const OperatorInfo& info_;
  LaunchedKernel delegated_;
};

// Boxed arguments that do not own their tensors. A second owner of a Python tensor would have to
// take the interpreter's lock, and take it again to let go.
template <size_t kCount>
class Borrowed {
 public:
  template <class... Args>
  explicit Borrowed(const Args&... args) : values{borrow(args)...} {}
  ~Borrowed() {
    for (c10::IValue& value : values) {
      if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
    }
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  std::array<c10::IValue, kCount> values;

 private:
  static c10::IValue borrow(const at::Tensor& tensor) {
    return c10::MaybeOwnedTraits<at::Tensor>::createBorrow(tensor);
  }
  template <class Other>
  static c10::IValue borrow(const Other& other) {
    static_assert(!std::is_same_v<Other, std::optional<at::Tensor>>, "it would never be released");
    return other;
  }
};

template <class Op, auto kKernel, class Signature = typename Op::schema>
struct Direct;

template <class Op, auto kKernel, class Result, class Self, class... Args>
struct Direct<Op, kKernel, Result(Self, Args...)> {
  static constexpr bool kInPlace = std::is_reference_v<Result>;

  static auto attempt([[maybe_unused]] ResultStrides strides, Self self, Args... args) {
    if constexpr (std::is_invocable_v<decltype(kKernel), ResultStrides, Self, Args...>) {
      return kKernel(strides, self, args...);
    } else {
      return kKernel(self, args...);
    }
  }

  static Result run(Self self, Args... args) {
    static const auto* const op = new DirectOperator(Op::name, Op::overload_name);
    using Arguments = Borrowed<1 + sizeof...(Args)>;
    const auto step = [&](ResultStrides strides) -> at::Tensor {
      auto result = attempt(strides, self, args...);
      if constexpr (kInPlace) {
        if (result) return {};
      } else {
        if (result.defined()) return result;
      }
      return op->delegate(Arguments(self, args...).values);
    };
    at::Tensor result;
    if (only_runs()) {
      result = step(ResultStrides::kPyTorchs);
    } else {
      Arguments arguments(self, args...);
      result = op->launch(arguments.values, step);
    }
    if constexpr (kInPlace) {
      return self;
    } else {
      return result;
    }
  }
};

}  // namespace detail

// The operator has one result, and no substitution.
template <class Op, auto kKernel>
void implement_directly(torch::Library& m) {
  const c10::OperatorName name(Op::name, Op::overload_name);
  note_direct_kernel(name);
  m.impl(c10::toString(name).c_str(), TORCH_FN((detail::Direct<Op, kKernel>::run)));
}

}  // namespace foothill::dispatch
