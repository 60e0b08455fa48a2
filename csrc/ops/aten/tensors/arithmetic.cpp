// add, sub, mul and div, which models call far more often than anything else. On small tensors
// delegation would cost more than the arithmetic, so the plainest calls have a kernel of their own.
// It gives the results that PyTorch's would, and every other call goes there.
#include "kernels/elementwise/arithmetic.h"

#include <ATen/ops/add.h>
#include <ATen/ops/div.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sub.h>
#include <torch/library.h>

#include <array>
#include <optional>

#include "delegate/delegate.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/launch.h"
#include "dispatch/registration.h"
#include "ops/framework/buffers.h"
#include "ops/framework/tensors.h"
#include "runtime/kernel_scope.h"

namespace foothill::ops {
namespace {

using at::Tensor;
using kernels::Operation;

// Contiguous even in its axes of length 1, whose strides PyTorch's result might inherit.
bool is_flat(const Tensor& tensor) {
  if (!tensor.is_privateuseone() || tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_neg() || tensor.numel() == 0) {
    return false;
  }
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  int64_t elements = 1;
  for (size_t axis = sizes.size(); axis-- > 0; elements *= sizes[axis]) {
    if (strides[axis] != elements) return false;
  }
  const c10::Storage& storage = tensor.storage();
  return storage.data() != nullptr &&
         storage.nbytes() >= (tensor.storage_offset() + elements) * tensor.itemsize();
}

// PyTorch judges any overlap.
bool matches(const Tensor& other, const Tensor& self, bool in_place) {
  return other.dtype() == self.dtype() && is_flat(other) && other.device() == self.device() &&
         other.sizes() == self.sizes() && !(in_place && other.is_alias_of(self));
}

// A number from Python. PyTorch rounds it to the tensor's dtype for a sum, but not for a product.
std::optional<float> number_in(const Tensor& other, at::ScalarType dtype, Operation operation) {
  if (!other.unsafeGetTensorImpl()->is_wrapped_number() || !other.is_cpu()) return std::nullopt;
  const bool real = other.scalar_type() == at::kDouble;
  if (!real && other.scalar_type() != at::kLong) return std::nullopt;
  const float number = real ? static_cast<float>(*other.const_data_ptr<double>())
                            : static_cast<float>(*other.const_data_ptr<int64_t>());
  const bool sums = operation == Operation::kAdd || operation == Operation::kSubtract;
  if (!sums || dtype == at::kFloat) return number;
  return dtype == at::kHalf ? float{at::Half(number)} : float{at::BFloat16(number)};
}

bool suits_kernel(const Tensor& self, const Tensor& other, Operation operation, bool in_place) {
  const runtime::KernelScope* scope = runtime::KernelScope::current();
  const bool runs_now = !runtime::streams::any_diverted() || runtime::KernelScope::runs_steps();
  return runs_now && !dispatch::dry::intercepts() && self.defined() && other.defined() &&
         is_kernel_float(self.scalar_type()) && is_flat(self) &&
         (scope == nullptr || !scope->traits.widens_steps) &&
         (matches(other, self, in_place) || number_in(other, self.scalar_type(), operation));
}

Tensor combine(Operation operation, const Tensor& self, const Tensor& other, bool in_place) {
  const std::optional<float> number = number_in(other, self.scalar_type(), operation);
  Tensor result =
      in_place ? self : empty_npu(self.sizes(), self.scalar_type(), self.device().index());
  const kernels::Output to = write(result);  // First, since it may move copy-on-write memory.
  const int64_t count = self.numel();
  kernels::combine(operation, read(self),
                   {number ? kernels::Input() : read(other), number.value_or(0)}, to, count,
                   count < kernels::kSharedElements ? kernels::Threads() : torch_threads());
  return result;
}

bool is_one(const at::Scalar& alpha) {
  return alpha.isIntegral(/*includeBool=*/false) && !alpha.isSymbolic() && alpha.equal(1);
}

template <class Op, Operation kOperation, class Signature = typename Op::schema>
struct Kernel;

// Sums have an `alpha`. In-place forms return a reference.
template <class Op, Operation kOperation, class Result, class Self, class... Alpha>
struct Kernel<Op, kOperation, Result(Self, const Tensor&, Alpha...)> {
  static Result run(Self self, const Tensor& other, Alpha... alpha) {
    static const auto op =
        c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
    constexpr bool kInPlace = std::is_reference_v<Result>;
    c10::IValue result;
    if ((is_one(alpha) && ...) && suits_kernel(self, other, kOperation, kInPlace)) {
      static const dispatch::OperatorInfo& info = dispatch::info_of(op);
      std::array<c10::IValue, 2 + sizeof...(alpha)> arguments{self, other, alpha...};
      dispatch::launch(info, arguments, [&] {
        result = combine(kOperation, self, other, kInPlace);
        return dispatch::Values(&result, 1);
      });
    } else {
      static const auto* const delegated =
          new dispatch::LaunchedKernel(op, delegate::Delegated(op.schema()));
      c10::Stack stack;
      stack.reserve(2 + sizeof...(alpha));
      torch::jit::push(stack, self, other, alpha...);
      (*delegated)(op, {}, &stack);
      result = std::move(stack.back());
    }
    if constexpr (kInPlace) {
      return self;
    } else {
      return std::move(result).toTensor();
    }
  }
};

template <Operation kOperation, class... Ops>
void implement(torch::Library& m) {
  (m.impl((std::string(Ops::name) + "." + Ops::overload_name).c_str(),
          TORCH_FN((Kernel<Ops, kOperation>::run))),
   ...);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  implement<Operation::kAdd, at::_ops::add_Tensor, at::_ops::add__Tensor>(m);
  implement<Operation::kSubtract, at::_ops::sub_Tensor, at::_ops::sub__Tensor>(m);
  implement<Operation::kMultiply, at::_ops::mul_Tensor, at::_ops::mul__Tensor>(m);
  implement<Operation::kDivide, at::_ops::div_Tensor, at::_ops::div__Tensor>(m);
}

}  // namespace foothill::ops
