// SwiGLU in float32, as the operators that go on to quantise it share it.
#pragma once

#include "kernels/elementwise/activation.h"
#include "ops/framework/call.h"

namespace foothill::ops::quant_activation {

using kernels::ClampedSwiglu;

inline ClampedSwiglu plain_swiglu(bool activate_left) {
  return {activate_left ? ClampedSwiglu::kGateFirst : ClampedSwiglu::kGateLast};
}

// From the arguments of these names, which it checks.
ClampedSwiglu swiglu_form(const Call& call, int64_t swiglu_mode, bool activate_left,
                          double clamp_limit, double glu_alpha, double glu_bias);

// The sizes of the result, once x is known to split in two along `dim`.
c10::SymDimVector halved_sizes(const Call& call, const Tensor& x, int64_t dim = -1);

// x, whose halves lie along `dim`, with them along the last axis instead.
Tensor with_halves_last(const Tensor& x, int64_t dim, const ClampedSwiglu& form);

// Contiguous float32. It works on meta tensors too.
Tensor swiglu_values(const Call& call, const Tensor& x, const ClampedSwiglu& form,
                     int64_t dim = -1);

// The gradient of x, in float32. The form is plain but for its limit, and not interleaved.
Tensor swiglu_gradient(const Tensor& dy, const Tensor& x, const ClampedSwiglu& form);

}  // namespace foothill::ops::quant_activation
