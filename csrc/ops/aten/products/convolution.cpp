// Floating-point convolution of every kind. Its rules are PyTorch's, so a call that is not plainly
// valid is delegated, and gets PyTorch's result or error.
#include "kernels/conv/convolution.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/convolution_backward_ops.h>
#include <ATen/ops/convolution_native.h>
#include <ATen/ops/convolution_ops.h>
#include <c10/util/generic_math.h>
#include <torch/library.h>

#include "delegate/delegate.h"
#include "kernels/conv/depthwise.h"
#include "ops/framework/call.h"
#include "ops/framework/matrices.h"

namespace foothill::ops {
namespace {

using at::IntArrayRef;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

struct Geometry {
  IntArrayRef stride;
  IntArrayRef padding;
  IntArrayRef dilation;
  bool transposed;
  IntArrayRef output_padding;
  int64_t groups;
};

// A transposed convolution is described as the ordinary one whose gradient it is.
struct Description {
  kernels::ConvolutionShape shape;
  c10::DimVector result_sizes;
};

// Fills in one spatial axis. False if it is invalid, or too long for the kernels.
bool describe_axis(Description& description, const Tensor& input, const Tensor& weight,
                   const Geometry& g, int64_t axis) {
  const int64_t rank = input.dim() - 2;
  const auto setting = [&](IntArrayRef values) -> int64_t {
    return values.size() == 1 ? values[0] : std::ssize(values) == rank ? values[axis] : -1;
  };
  const int64_t given = input.size(axis + 2);
  const int64_t kernel = weight.size(axis + 2);
  const int64_t stride = setting(g.stride);
  const int64_t padding = setting(g.padding);
  const int64_t dilation = setting(g.dilation);
  const int64_t extra = setting(g.output_padding);
  if (std::min(stride, dilation) < 1 || std::min(padding, extra) < 0 ||
      extra >= (g.transposed ? std::max(stride, dilation) : 1) ||
      std::max({given, kernel, stride, padding, dilation}) > kernels::kMaxConvolutionExtent) {
    return false;
  }
  const int64_t span = dilation * (kernel - 1) + 1;
  const int64_t result = g.transposed
                             ? (given - 1) * stride - 2 * padding + span + extra
                             : c10::div_floor_integer(given + 2 * padding - span, stride) + 1;
  if (result < 1 || std::max(result, span) > kernels::kMaxConvolutionExtent) return false;

  kernels::ConvolutionShape& s = description.shape;
  const int64_t at = axis + 3 - rank;
  s.input[at] = g.transposed ? result : given;
  s.output[at] = g.transposed ? given : result;
  s.kernel[at] = kernel;
  s.stride[at] = stride;
  s.padding[at] = padding;
  s.dilation[at] = dilation;
  description.result_sizes.push_back(result);
  return true;
}

std::optional<Description> describe_convolution(const Tensor& input, const Tensor& weight,
                                                const Geometry& g) {
  if (!is_kernel_float(input.scalar_type()) || !is_like(weight, input) || input.dim() < 3 ||
      input.dim() > 5 || weight.dim() != input.dim() || input.numel() == 0 || weight.numel() == 0 ||
      g.groups < 1 || weight.size(0) % g.groups != 0) {
    return std::nullopt;
  }
  const int64_t out_channels = weight.size(0);
  const int64_t in_channels = weight.size(1) * g.groups;
  if (input.size(1) != (g.transposed ? out_channels : in_channels)) return std::nullopt;
  Description description{{input.size(0), g.groups, weight.size(1), weight.size(0) / g.groups},
                          {input.size(0), g.transposed ? in_channels : out_channels}};
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    if (!describe_axis(description, input, weight, g, axis)) return std::nullopt;
  }
  return description;
}

enum class Route {
  kOwnKernel,
  kPyTorch,
  kPyTorchInFloat32,  // Widen, delegate and round once.
};

Route choose_route(const kernels::ConvolutionShape& s, const Tensor& input, const Tensor& weight) {
  const at::ScalarType dtype = input.scalar_type();
  if (kernels::depthwise::suits(s)) return Route::kOwnKernel;
  // oneDNN reads channels-last tensors in place, which only with AMX makes up for transposing its
  // result.
  const bool channels_last = input.suggest_memory_format() != at::MemoryFormat::Contiguous ||
                             weight.suggest_memory_format() != at::MemoryFormat::Contiguous;
  if ((channels_last || dtype == at::kHalf) &&
      suits_pytorch_amx(dtype, s.out_channels, s.in_channels * kernels::volume(s.kernel),
                        s.batch * kernels::volume(s.output))) {
    return Route::kPyTorch;
  }
  const bool has_thin_groups = s.groups > 1 && s.in_channels == 1 && s.out_channels < 4;
  if (!has_thin_groups) return Route::kOwnKernel;
  return dtype == at::kFloat ? Route::kPyTorch : Route::kPyTorchInFloat32;
}

Tensor cast(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() ? tensor.to(dtype) : tensor;
}

c10::SymIntArrayRef symbolic(IntArrayRef values) {
  return c10::fromIntArrayRefSlow(values);
}

// PyTorch's results follow a channels-last input. The card's are contiguous, as the compiler
// expects.
Tensor delegate_forward(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                        const Geometry& g) {
  return dense(delegate::call<at::_ops::convolution>(
      input, weight, bias, symbolic(g.stride), symbolic(g.padding), symbolic(g.dilation),
      g.transposed, symbolic(g.output_padding), g.groups));
}

Tensor conv_forward(const Tensor& input, const Tensor& weight, const OptionalTensor& optional_bias,
                    IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                    IntArrayRef output_padding, int64_t groups) {
  const Geometry g{stride, padding, dilation, transposed, output_padding, groups};
  const Tensor bias = dense(optional_bias);
  const auto description = describe_convolution(input, weight, g);
  if (!description ||
      (bias.defined() &&
       (!is_like(bias, input) || bias.sizes() != IntArrayRef(description->result_sizes[1])))) {
    return delegate_forward(input, weight, optional_bias, g);
  }

  const at::ScalarType dtype = input.scalar_type();
  const Call call("convolution", {{"input", input}});
  if (const Route route = choose_route(description->shape, input, weight);
      route != Route::kOwnKernel) {
    const at::ScalarType inner = route == Route::kPyTorch ? dtype : at::kFloat;
    return delegate_forward(input.to(inner), weight.to(inner), cast(bias, inner), g).to(dtype);
  }

  Tensor result = call.empty(IntArrayRef(description->result_sizes), dtype);
  (transposed ? kernels::convolve_transposed : kernels::convolve)(
      description->shape, read(input.contiguous()), read(weight.contiguous()), read(bias),
      write(result), torch_threads());
  return result;
}

Gradients own_backward(const Call& call, const kernels::ConvolutionShape& shape, const Tensor& dy,
                       const Tensor& input, const Tensor& weight, bool transposed,
                       std::array<bool, 3> wanted) {
  const at::ScalarType dtype = input.scalar_type();
  const kernels::Threads threads = torch_threads();
  Gradients gradients;
  auto& [grad_input, grad_weight, grad_bias] = gradients;
  if (wanted[0]) {
    grad_input = call.empty(input.sizes(), dtype);
    (transposed ? kernels::convolve : kernels::convolve_transposed)(
        shape, read(dy), read(weight.contiguous()), {}, write(grad_input), threads);
  }
  if (wanted[1]) {
    const Tensor x = input.contiguous();
    grad_weight = call.empty(weight.sizes(), dtype);
    kernels::convolution_weight_gradient(shape, read(transposed ? dy : x),
                                         read(transposed ? x : dy), write(grad_weight), threads);
  }
  if (wanted[2]) {
    grad_bias = call.empty({dy.size(1)}, dtype);
    kernels::convolution_bias_gradient(dy.size(0), dy.size(1), dy.numel() / dy.size(0) / dy.size(1),
                                       read(dy), write(grad_bias), threads);
  }
  return gradients;
}

Gradients conv_backward(const Tensor& grad_output, const Tensor& input, const Tensor& weight,
                        at::OptionalIntArrayRef bias_sizes, IntArrayRef stride, IntArrayRef padding,
                        IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                        int64_t groups, std::array<bool, 3> output_mask) {
  const auto delegated = [&](const Tensor& dy, const Tensor& x, const Tensor& w) {
    const auto [dx, dw, db] = delegate::call<at::_ops::convolution_backward>(
        dy, x, w, bias_sizes ? at::OptionalSymIntArrayRef(symbolic(*bias_sizes)) : std::nullopt,
        symbolic(stride), symbolic(padding), symbolic(dilation), transposed,
        symbolic(output_padding), groups, output_mask);
    return Gradients(dense(dx), dense(dw), db);
  };
  const auto description = describe_convolution(
      input, weight, {stride, padding, dilation, transposed, output_padding, groups});
  // PyTorch's kernels would read beyond a gradient that is too small.
  if (description ? grad_output.sizes() != IntArrayRef(description->result_sizes)
                  : grad_output.dim() != input.dim() || grad_output.size(0) != input.size(0)) {
    runtime::fail("convolution_backward", kOpsParam,
                  c10::str("grad_output must have the shape of the convolution of ", input.sizes(),
                           " with ", weight.sizes(), ", but got ", grad_output.sizes()));
  }
  if (!description || !is_like(grad_output, input)) return delegated(grad_output, input, weight);

  const at::ScalarType dtype = input.scalar_type();
  const Call call("convolution_backward", {{"input", input}});
  if (const Route route = choose_route(description->shape, input, weight);
      route != Route::kOwnKernel) {
    const at::ScalarType inner = route == Route::kPyTorch ? dtype : at::kFloat;
    const auto [dx, dw, db] = delegated(grad_output.to(inner), input.to(inner), weight.to(inner));
    return {cast(dx, dtype), cast(dw, dtype), cast(db, dtype)};
  }
  return own_backward(call, description->shape, grad_output.contiguous(), input, weight, transposed,
                      output_mask);
}

// torch.jit.trace records only the call that PyTorch's own `convolution` makes in turn.
Tensor traceable_forward(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                         IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                         bool transposed, IntArrayRef output_padding, int64_t groups) {
  const bool tracing = c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer);
  return (tracing ? at::native::convolution : conv_forward)(
      input, weight, bias, stride, padding, dilation, transposed, output_padding, groups);
}

// The card has it and the CPU does not.
Tensor depthwise(const Tensor& self, const Tensor& weight, IntArrayRef kernel_size,
                 const OptionalTensor& bias, IntArrayRef stride, IntArrayRef padding,
                 IntArrayRef dilation) {
  const Call call("_conv_depthwise2d", {{"self", self}, {"weight", weight}, {"bias", bias}});
  call.check(self.dim() == 4 && weight.dim() == 4 && weight.sizes().slice(2) == kernel_size,
             kOpsParam, "self and weight must have four dimensions, and weight end in kernel_size ",
             kernel_size, ", but got ", self.sizes(), " and ", weight.sizes());
  return at::conv2d(self, weight, bias, stride, padding, dilation, /*groups=*/self.size(1));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("convolution", TORCH_FN(traceable_forward));
  m.impl("convolution_backward", TORCH_FN(conv_backward));
  m.impl("_conv_depthwise2d", depthwise);
  // Traced modules call this form. Its last four arguments only tune cuDNN.
  m.impl("_convolution",
         [](const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
            IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
            IntArrayRef output_padding, int64_t groups, bool, bool, bool, bool) {
           return conv_forward(input, weight, bias, stride, padding, dilation, transposed,
                               output_padding, groups);
         });
}

}  // namespace foothill::ops
