// What the batch norm and group norm operators share.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "kernels/norm/gradients.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/float32_array.h"

namespace foothill::ops {

using GradientMask = std::array<bool, 3>;  // Input, weight and bias.

// The kernels mix their three precisions freely. PyTorch computes float64, which mixes with none.
inline void check_mixes_with(const Call& call, const Argument& tensor, const Tensor& input) {
  if (input.scalar_type() == at::kDouble) return call.check_dtype(tensor, {at::kDouble});
  call.check_dtype(tensor, {at::kFloat, at::kHalf, at::kBFloat16});
}

// For an optional argument with one value for each channel.
inline void check_per_channel(const Call& call, const Argument& values, const Tensor& input,
                              const c10::SymInt& channels) {
  if (!values.defined()) return;
  call.check(values.dim() == 1 && values.sym_size(0) == channels, kOpsParam, values.name,
             " must have shape [", channels, "], one value for each channel, but got ",
             values.sym_sizes());
  check_mixes_with(call, values, input);
}

inline void check_output_gradient(const Call& call, const Argument& gradient, const Tensor& input) {
  call.check(gradient.sym_sizes() == input.sym_sizes(), kOpsParam, gradient.name,
             " must have the input's shape ", input.sym_sizes(), ", but got ",
             gradient.sym_sizes());
  call.check_dtype(gradient, {input.scalar_type()});
}

// A dense result like the input, in the given memory format.
inline Tensor empty_like(const Call& call, const Tensor& input, at::MemoryFormat format) {
  Tensor result = call.empty(input.sym_sizes(), input.scalar_type());
  if (format != at::MemoryFormat::Contiguous) {
    result.unsafeGetTensorImpl()->empty_tensor_restride(format);
  }
  return result;
}

// The results of a backward kernel: undefined where masked off, and float32 for the parameters.
struct Gradients {
  Gradients(const Call& call, const Tensor& x, at::MemoryFormat format, int64_t channels,
            GradientMask mask)
      : input(mask[0] ? empty_like(call, x, format) : Tensor()),
        weight(mask[1] ? call.empty({channels}, at::kFloat) : Tensor()),
        bias(mask[2] ? call.empty({channels}, at::kFloat) : Tensor()) {
    if (x.numel() != 0) return;
    // No kernel will run, and a sum over nothing is zero.
    if (mask[1]) weight.zero_();
    if (mask[2]) bias.zero_();
  }

  kernels::NormGradients buffers() const {
    return {write(input), write(weight).as<float>(), write(bias).as<float>()};
  }

  Tensor input;
  Tensor weight;
  Tensor bias;
};

}  // namespace foothill::ops
