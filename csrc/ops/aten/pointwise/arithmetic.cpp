// The arithmetic that models and optimizers call most, on floats of one dtype. Type promotion,
// overlap and every error are left to PyTorch's kernels.
#include "kernels/elementwise/arithmetic.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addcdiv_ops.h>
#include <ATen/ops/addcmul_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/lerp_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/neg_ops.h>
#include <ATen/ops/pow_ops.h>
#include <ATen/ops/rsqrt_ops.h>
#include <ATen/ops/sqrt_ops.h>
#include <ATen/ops/sub_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <optional>

#include "dispatch/direct.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"
#include "runtime/kernel_scope.h"

namespace foothill::ops {
namespace {

using at::Scalar;
using at::Tensor;
using dispatch::ResultStrides;
using kernels::Formula;

// A call as the kernel would compute it. It has no inputs if the kernel cannot.
class Terms {
 public:
  Terms() = default;

  template <class... Others>
  Terms(Formula formula, std::optional<float> number, const Tensor& self, const Others&... others)
      : formula_(formula), number_(number.value_or(0)), inputs_{&self, &others...} {
    if (number && is_bare(self) && is_kernel_float(self.scalar_type()) &&
        (is_bare_like(others, self) && ...)) {
      count_ = 1 + sizeof...(others);
    }
  }

  Tensor into_new(ResultStrides strides) const {
    if (count_ == 0) return {};
    // A replay's calls are inner steps, and must give the bits of eager mode. So a formula whose
    // last bit may differ from PyTorch's must be taken by both or by neither.
    const bool any_order = strides == ResultStrides::kContiguous && is_exact();
    if (!any_order && !std::ranges::all_of(inputs(), is_row_major)) return {};
    const Tensor& self = *inputs_[0];
    Tensor result = empty_npu(broadcast_sizes(), self.scalar_type(), self.device().index());
    return write_to(result) ? std::move(result) : Tensor();
  }

  bool into_self() const {
    const auto overlaps_self = [&](const Tensor* input) {
      return input->is_alias_of(*inputs_[0]) && !input->is_same(*inputs_[0]);
    };
    return count_ != 0 && std::ranges::none_of(inputs(), overlaps_self) && write_to(*inputs_[0]);
  }

 private:
  c10::ArrayRef<const Tensor*> inputs() const { return {inputs_.data(), count_}; }

  bool is_exact() const {
    using enum Formula;
    if (formula_ == kAdd) return std::abs(number_) == 1;
    return formula_ != kSqrt && formula_ != kRsqrt && formula_ < kLerp;
  }

  // PyTorch's result is contiguous if all inputs are so.
  static bool is_row_major(const Tensor* input) {
    if (input->is_contiguous()) return true;
    int64_t inner = 0;
    for (int64_t axis = input->dim(); axis-- > 0;) {
      const int64_t stride = input->strides()[axis];
      if (stride == 0 || input->sizes()[axis] == 1) continue;
      if (stride <= std::exchange(inner, stride)) return false;
    }
    return true;
  }

  // Where they conflict, the loop will decline.
  c10::DimVector broadcast_sizes() const {
    c10::DimVector sizes(inputs_[0]->sizes());
    for (const Tensor* input : inputs().slice(1)) {
      const at::IntArrayRef own = input->sizes();
      if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
      for (size_t i = 0, axis = sizes.size() - own.size(); i < own.size(); ++i, ++axis) {
        if (sizes[axis] == 1) sizes[axis] = own[i];
      }
    }
    return sizes;
  }

  bool write_to(const Tensor& result) const {
    const std::optional<kernels::Loop> loop = loop_over(result, inputs());
    if (!loop || !loop->suits_vectors()) return false;
    const kernels::Output to = write(result);  // First, since it may move copy-on-write memory.
    kernels::Expression expression{formula_, number_, {}};
    for (size_t i = 0; i < count_; ++i) expression.inputs[i] = inputs_[i]->const_data_ptr();
    kernels::evaluate(expression, *loop, to, threads_for(result.numel()));
    return true;
  }

  Formula formula_ = {};
  float number_ = 0;
  std::array<const Tensor*, 3> inputs_ = {};
  size_t count_ = 0;
};

// Whether PyTorch would compute in float32 throughout. For half precision, that is only in the
// steps of a _foreach operator.
bool is_wide(const Tensor& self) {
  return self.scalar_type() == at::kFloat || runtime::KernelScope::current()->traits.widens_steps;
}

std::optional<float> float_in(const Scalar& number) {
  if (number.isSymbolic()) return std::nullopt;
  if (number.isIntegral(/*includeBool=*/false)) return number.toFloat();
  if (!number.isFloatingPoint() || c10::overflows<float>(number.toDouble())) return std::nullopt;
  return static_cast<float>(number.toDouble());
}

// A number from Python.
std::optional<float> float_in(const Tensor& other) {
  if (!other.unsafeGetTensorImpl()->is_wrapped_number() || !other.is_cpu()) return std::nullopt;
  const void* data = other.const_data_ptr();
  if (other.scalar_type() == at::kDouble) return *static_cast<const double*>(data);
  if (other.scalar_type() == at::kLong) return *static_cast<const int64_t*>(data);
  return std::nullopt;
}

template <int kSign>
Terms sum_terms(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  const std::optional<float> factor = float_in(alpha);
  if (!factor || (!alpha.equal(1) && (*factor == 0 || !is_wide(self)))) return {};
  std::optional<float> number = float_in(other);
  if (!number) return {Formula::kAdd, kSign * *factor, self, other};
  if (*factor != 1) return {};
  // PyTorch rounds the number to the tensor's dtype for a sum, but not for a product.
  if (!is_wide(self)) {
    number =
        self.scalar_type() == at::kHalf ? float{at::Half(*number)} : float{at::BFloat16(*number)};
  }
  return {Formula::kAddNumber, kSign * *number, self};
}

template <Formula kOfTensors, Formula kOfNumber>
Terms product_terms(const Tensor& self, const Tensor& other) {
  const std::optional<float> number = float_in(other);
  return number ? Terms(kOfNumber, number, self) : Terms(kOfTensors, 0, self, other);
}

template <Formula kFormula>
Terms unary_terms(const Tensor& self) {
  return {kFormula, 0, self};
}

Terms power_terms(const Tensor& self, const Scalar& exponent) {
  if (!float_in(exponent)) return {};
  const double power = exponent.toDouble();
  if (power == 1) return {Formula::kMultiplyNumber, 1, self};
  if (power == 2) return {Formula::kSquare, 0, self};
  return power == 3 && is_wide(self) ? Terms(Formula::kCube, 0, self) : Terms();
}

Terms lerp_terms(const Tensor& self, const Tensor& end, const Scalar& weight) {
  return {Formula::kLerp, float_in(weight), self, end};
}

template <Formula kFormula>
Terms ternary_terms(const Tensor& self, const Tensor& tensor1, const Tensor& tensor2,
                    const Scalar& value) {
  return {kFormula, float_in(value), self, tensor1, tensor2};
}

template <auto kTerms>
struct Forms;

template <class... Args, Terms (*kTerms)(Args...)>
struct Forms<kTerms> {
  static Tensor functional(ResultStrides strides, Args... args) {
    return kTerms(args...).into_new(strides);
  }
  static bool in_place(Args... args) { return kTerms(args...).into_self(); }
};

template <class Functional, class InPlace, auto kTerms>
void implement_forms(torch::Library& m) {
  dispatch::implement_directly<Functional, Forms<kTerms>::functional>(m);
  dispatch::implement_directly<InPlace, Forms<kTerms>::in_place>(m);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using enum Formula;
  namespace op = at::_ops;
  implement_forms<op::add_Tensor, op::add__Tensor, sum_terms<1>>(m);
  implement_forms<op::sub_Tensor, op::sub__Tensor, sum_terms<-1>>(m);
  implement_forms<op::mul_Tensor, op::mul__Tensor, product_terms<kMultiply, kMultiplyNumber>>(m);
  implement_forms<op::div_Tensor, op::div__Tensor, product_terms<kDivide, kDivideNumber>>(m);
  implement_forms<op::neg, op::neg_, unary_terms<kNegate>>(m);
  implement_forms<op::sqrt, op::sqrt_, unary_terms<kSqrt>>(m);
  implement_forms<op::rsqrt, op::rsqrt_, unary_terms<kRsqrt>>(m);
  implement_forms<op::pow_Tensor_Scalar, op::pow__Scalar, power_terms>(m);
  implement_forms<op::lerp_Scalar, op::lerp__Scalar, lerp_terms>(m);
  implement_forms<op::addcmul, op::addcmul_, ternary_terms<kAddProduct>>(m);
  implement_forms<op::addcdiv, op::addcdiv_, ternary_terms<kAddQuotient>>(m);
}

}  // namespace foothill::ops
