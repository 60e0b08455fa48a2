// add, sub, mul and div, which models call far more often than anything else. On small tensors
// delegation would cost more than the arithmetic, so the plainest calls have a kernel of their own.
// It gives the results that PyTorch's would, and every other call goes there.
#include "kernels/arithmetic.h"

#include <torch/library.h>

#include <optional>

#include "delegate/delegate.h"
#include "ops/buffers.h"
#include "ops/tensors.h"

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

class Arithmetic final : public c10::OperatorKernel {
 public:
  Arithmetic(const c10::FunctionSchema& schema, Operation operation)
      : delegated_(schema),
        operation_(operation),
        adds_(operation == Operation::kAdd || operation == Operation::kSubtract),
        in_place_(schema.is_mutable()) {}

  // Arguments: self, other, and for sums alpha.
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  c10::Stack* stack) const {
    const size_t first = stack->size() - (adds_ ? 3 : 2);
    const Tensor& self = (*stack)[first].toTensor();
    const Tensor& other = (*stack)[first + 1].toTensor();
    const bool unscaled = !adds_ || (stack->back().isInt() && stack->back().toInt() == 1);
    if (!unscaled || !self.defined() || !other.defined() || !is_kernel_float(self.scalar_type()) ||
        !is_flat(self)) {
      return delegated_(op, keys, stack);
    }
    const std::optional<float> number = number_in(other, self.scalar_type());
    if (!number && !matches(other, self)) return delegated_(op, keys, stack);

    Tensor result =
        in_place_ ? self : empty_npu(self.sizes(), self.scalar_type(), self.device().index());
    const kernels::Output to = write(result);  // First, since it may move copy-on-write memory.
    kernels::combine(operation_, read(self),
                     {number ? kernels::Input() : read(other), number.value_or(0)}, to,
                     self.numel(), torch_threads());
    (*stack)[first] = std::move(result);
    torch::jit::drop(*stack, stack->size() - first - 1);
  }

 private:
  // PyTorch judges any overlap.
  bool matches(const Tensor& other, const Tensor& self) const {
    return other.dtype() == self.dtype() && is_flat(other) && other.device() == self.device() &&
           other.sizes() == self.sizes() && !(in_place_ && other.is_alias_of(self));
  }

  // A number from Python. PyTorch rounds it to the tensor's dtype for a sum, but not for a product.
  std::optional<float> number_in(const Tensor& other, at::ScalarType dtype) const {
    if (!other.unsafeGetTensorImpl()->is_wrapped_number() || !other.is_cpu()) return std::nullopt;
    const bool real = other.scalar_type() == at::kDouble;
    if (!real && other.scalar_type() != at::kLong) return std::nullopt;
    const float number = real ? static_cast<float>(*other.const_data_ptr<double>())
                              : static_cast<float>(*other.const_data_ptr<int64_t>());
    if (!adds_ || dtype == at::kFloat) return number;
    return dtype == at::kHalf ? float{at::Half(number)} : float{at::BFloat16(number)};
  }

  delegate::Delegated delegated_;
  Operation operation_;
  bool adds_;
  bool in_place_;
};

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const auto& [stem, operation] : {std::pair("aten::add", Operation::kAdd),
                                        {"aten::sub", Operation::kSubtract},
                                        {"aten::mul", Operation::kMultiply},
                                        {"aten::div", Operation::kDivide}}) {
    for (const std::string& name : {std::string(stem), std::string(stem) + "_"}) {
      const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "Tensor");
      m.impl((name + ".Tensor").c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                             std::make_unique<Arithmetic>(op.schema(), operation)));
    }
  }
}

}  // namespace foothill::ops
