// SiLU, GELU and their gradients. Which GELU a chip computes is settled before these kernels run
// (dispatch/rules/gelu.h).
#include "kernels/elementwise/activation.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/gelu_backward_ops.h>
#include <ATen/ops/gelu_ops.h>
#include <ATen/ops/silu_backward_ops.h>
#include <ATen/ops/silu_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>

#include "delegate/delegate.h"
#include "dispatch/direct.h"
#include "ops/framework/loops.h"
#include "ops/framework/rows.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

using kernels::Activation;

// From which dimension on the elements of both tensors are adjacent. None if the kernel cannot take
// them, or if rows would be too short to fill its vectors.
std::optional<int64_t> first_row_dim_of(const Tensor& x, const Tensor& other) {
  constexpr int64_t kShortestRow = 16;
  if (!is_bare(x) || !is_kernel_float(x.scalar_type()) || !is_bare_like(other, x) ||
      other.sizes() != x.sizes()) {
    return std::nullopt;
  }
  if (x.is_contiguous() && other.is_contiguous()) return 0;
  const int64_t dim = std::max(contiguous_from(x), contiguous_from(other));
  return row_shape(x, dim).length >= kShortestRow ? std::optional(dim) : std::nullopt;
}

// `grad_output` is undefined in the forward pass.
Tensor activated(Activation f, const Tensor& grad_output, const Tensor& x, int64_t first_row_dim) {
  Tensor result = empty_npu(x.sizes(), x.scalar_type(), x.device().index());
  const kernels::RowShape shape = row_shape(x, first_row_dim);
  const RowView input(x, first_row_dim);
  if (grad_output.defined()) {
    kernels::activate_backward(f, shape, RowView(grad_output, first_row_dim).rows(), input.rows(),
                               write(result), torch_threads());
  } else {
    kernels::activate(f, shape, input.rows(), write(result), torch_threads());
  }
  return result;
}

bool activate_in_place(Activation f, const Tensor& x) {
  if (!is_bare(x) || !is_kernel_float(x.scalar_type()) || !x.is_non_overlapping_and_dense()) {
    return false;
  }
  const kernels::Output memory = write(x);
  kernels::activate(f, {1, x.numel()}, {memory}, memory, torch_threads());
  return true;
}

Tensor silu_or_gradient(const Tensor& grad_output, const Tensor& self) {
  const auto dim = first_row_dim_of(self, grad_output.defined() ? grad_output : self);
  return dim ? activated(Activation::kSilu, grad_output, self, *dim) : Tensor();
}

Tensor own_silu(const Tensor& self) {
  return silu_or_gradient({}, self);
}

bool own_silu_in_place(const Tensor& self) {
  return activate_in_place(Activation::kSilu, self);
}

std::optional<Activation> gelu_named(std::string_view approximate) {
  if (approximate == "tanh") return Activation::kTanhGelu;
  return approximate == "none" ? std::optional(Activation::kErfGelu) : std::nullopt;
}

// GELU's result follows the order of its input's strides, on the card too.
bool gives_contiguous_result(const Tensor& self) {
  const at::IntArrayRef strides = self.strides();
  return self.is_contiguous() ||
         std::ranges::adjacent_find(strides, std::less_equal()) == strides.end();
}

Tensor own_gelu(const Tensor& self, std::string_view approximate) {
  const auto f = gelu_named(approximate);
  const auto dim = first_row_dim_of(self, self);
  if (f && dim && gives_contiguous_result(self)) return activated(*f, {}, self, *dim);
  return delegate::call<at::_ops::gelu>(self, approximate);
}

Tensor& own_gelu_in_place(Tensor& self, std::string_view approximate) {
  const auto f = gelu_named(approximate);
  if (!f || !activate_in_place(*f, self)) delegate::call<at::_ops::gelu_>(self, approximate);
  return self;
}

Tensor gelu_gradient(const Tensor& grad_output, const Tensor& self, std::string_view approximate) {
  const auto f = gelu_named(approximate);
  const auto dim = first_row_dim_of(self, grad_output);
  if (f && dim) return activated(*f, grad_output, self, *dim);
  return delegate::call<at::_ops::gelu_backward>(grad_output, self, approximate);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  dispatch::implement_directly<at::_ops::silu, own_silu>(m);
  dispatch::implement_directly<at::_ops::silu_, own_silu_in_place>(m);
  dispatch::implement_directly<at::_ops::silu_backward, silu_or_gradient>(m);
  m.impl("gelu", TORCH_FN(own_gelu));
  m.impl("gelu_", TORCH_FN(own_gelu_in_place));
  m.impl("gelu_backward", TORCH_FN(gelu_gradient));
}

}  // namespace foothill::ops
