#pragma once

#include <torch/csrc/autograd/custom_function.h>

namespace foothill::ops {

// Gives copy(), which holds the values of `self`, and passes its gradient straight back.
template <class Copy>
at::Tensor with_identity_gradient(const at::Tensor& self, const Copy& copy) {
  using torch::autograd::AutogradContext;
  using torch::autograd::variable_list;
  struct Identity : torch::autograd::Function<Identity> {
    static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& /*self*/,
                              const Copy& copy) {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      return copy();
    }
    static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
      return {gradients[0], {}};
    }
  };
  return Identity::apply(self, copy);
}

}  // namespace foothill::ops
