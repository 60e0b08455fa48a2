// The layers of a convolutional network, as compile/fusion/convolution.py calls them. Images may
// have any strides, but pass from one to the next without a copy only if they are channels-last.
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "ops/framework/bounds.h"
#include "ops/framework/buffers.h"
#include "ops/npu/graph/operators.h"
#include "ops/npu/graph/prepacked.h"

namespace foothill::ops::graph {
namespace {

using kernels::ConvolutionShape;

void check_images(const Call& call, std::string_view name, const Tensor& images) {
  call.check(images.dim() == 4 && images.sym_numel() != 0, kOpsParam, name,
             " must have 4 dimensions and some elements, but has shape ", images.sym_sizes());
}

void check_settings(const Call& call, const Named<at::IntArrayRef>& settings, size_t count,
                    int64_t least) {
  call.check(settings.size() == count, kOpsParam, settings.name, " must have ", count,
             " entries, but has ", settings.size());
  for (const int64_t value : settings) {
    check_range(call, settings.name, value, least, kernels::kMaxConvolutionExtent);
  }
}

Tensor channels_last(const Tensor& images) {
  return images.defined() ? images.contiguous(at::MemoryFormat::ChannelsLast) : images;
}

Tensor empty_channels_last(const Call& call, const c10::SymDimVector& sizes) {
  Tensor images = call.empty(c10::SymIntArrayRef(sizes), at::kFloat);
  images.unsafeGetTensorImpl()->empty_tensor_restride(at::MemoryFormat::ChannelsLast);
  return images;
}

// A clone gives axes of length 1 a contiguous tensor's strides too.
Tensor laid_out(const Tensor& images, bool stays_channels_last) {
  return stays_channels_last ? images : images.clone(at::MemoryFormat::Contiguous);
}

// One axis of a sliding window.
struct Slide {
  c10::SymInt kernel;
  int64_t stride;
  int64_t before;
  int64_t after;
  int64_t dilation;

  c10::SymInt positions(const Call& call, const c10::SymInt& length) const {
    const c10::SymInt span = (kernel - 1) * dilation + 1;
    const c10::SymInt room = length + before + after - span;
    call.check(room >= 0, kOpsParam, "the window of ", span, " must fit in the padded input of ",
               length + before + after);
    return room / stride + 1;
  }
};

ConvolutionShape shape_of(const Tensor& input, const Tensor& result, int64_t groups,
                          const Slide& down, const Slide& across) {
  return {.batch = input.size(0),
          .groups = groups,
          .in_channels = input.size(1) / groups,
          .out_channels = result.size(1) / groups,
          .input = {1, input.size(2), input.size(3)},
          .output = {1, result.size(2), result.size(3)},
          .kernel = {1, down.kernel.expect_int(), across.kernel.expect_int()},
          .stride = {1, down.stride, across.stride},
          .padding = {0, down.before, across.before},
          .dilation = {1, down.dilation, across.dilation}};
}

// Bias and batch norm are sum * scale + shift. They take microseconds to work out for each call, so
// the packed filters depend on nothing but the weight.
struct Affine {
  Affine(const args::FusedConv2D& a, int64_t channels) : scale(channels, 1), shift(channels, 0) {
    const auto apply = [&](const Tensor& tensor, const auto& step) {
      if (!tensor.defined()) return;
      const Tensor contiguous = tensor.contiguous();
      const float* values = floats_of(contiguous);
      for (int64_t c = 0; c < channels; ++c) step(c, values[c]);
    };
    const auto eps = static_cast<float>(a.eps);
    apply(a.gamma, [&](int64_t c, float gamma) { scale[c] = gamma; });
    apply(a.variance, [&](int64_t c, float variance) { scale[c] /= std::sqrt(variance + eps); });
    apply(a.bias, [&](int64_t c, float bias) { shift[c] = bias; });
    apply(a.mean, [&](int64_t c, float mean) { shift[c] = (shift[c] - mean) * scale[c]; });
    apply(a.beta, [&](int64_t c, float beta) { shift[c] += beta; });
  }

  std::vector<float> scale;
  std::vector<float> shift;
};

void check_filters(const Call& call, const args::FusedConv2D& a) {
  if (!a.weight.defined()) return;
  check_images(call, "weight", a.weight);
  check_range(call, "groups", a.groups, 1, kernels::kMaxConvolutionExtent);
  call.check(a.weight.sym_size(0) % a.groups == 0 &&
                 a.weight.sym_size(1) * a.groups == a.input.sym_size(1),
             kOpsParam, "a weight of shape ", a.weight.sym_sizes(), " in ", a.groups,
             " groups does not fit an input of shape ", a.input.sym_sizes());
}

}  // namespace

Tensor fused_conv2d(const Call& call, const args::FusedConv2D& a) {
  check_images(call, "input", a.input);
  check_filters(call, a);
  check_settings(call, a.stride, 2, 1);
  check_settings(call, a.padding, 4, 0);
  check_settings(call, a.dilation, 2, 1);
  const bool filters = a.weight.defined();
  const Slide down{filters ? a.weight.sym_size(2) : 1, a.stride[0], a.padding[2], a.padding[3],
                   a.dilation[0]};
  const Slide across{filters ? a.weight.sym_size(3) : 1, a.stride[1], a.padding[0], a.padding[1],
                     a.dilation[1]};
  const c10::SymDimVector sizes = {
      a.input.sym_size(0), filters ? a.weight.sym_size(0) : a.input.sym_size(1),
      down.positions(call, a.input.sym_size(2)), across.positions(call, a.input.sym_size(3))};
  for (const Argument* vector : {&a.bias, &a.mean, &a.variance, &a.gamma, &a.beta}) {
    if (vector->defined()) call.check_shape(*vector, {sizes[1]});
  }
  call.check(a.mean.defined() || !(a.variance.defined() || a.gamma.defined()), kOpsParam,
             "variance and gamma need a mean");
  if (a.residual.defined()) call.check_shape(a.residual, sizes);
  const Tensor result = empty_channels_last(call, sizes);
  if (call.is_meta()) return laid_out(result, a.channels_last);

  const int64_t channels = result.size(1);
  const ConvolutionShape shape =
      shape_of(a.input, result, filters ? a.groups : channels, down, across);
  const Tensor input = channels_last(a.input);
  const Tensor residual = channels_last(a.residual);
  const Affine affine(a, channels);
  nhwc::Epilogue epilogue = epilogue_of(a, residual);
  epilogue.scale = affine.scale.data();
  epilogue.shift = affine.shift.data();
  convolve_prepacked(shape, input,
                     filters ? Tensor(a.weight) : at::ones({channels, 1, 1, 1}, a.input.options()),
                     epilogue, result);
  return laid_out(result, a.channels_last);
}

Tensor fused_max_pool2d(const Call& call, const args::FusedMaxPool2D& a) {
  check_images(call, "input", a.input);
  check_settings(call, a.kernel_size, 2, 1);
  check_settings(call, a.stride, 2, 1);
  check_settings(call, a.padding, 2, 0);
  check_settings(call, a.dilation, 2, 1);
  c10::SymDimVector sizes = {a.input.sym_size(0), a.input.sym_size(1)};
  const auto slide_along = [&](int64_t axis) {
    const int64_t padding = a.padding[axis];
    const int64_t stride = a.stride[axis];
    const c10::SymInt length = a.input.sym_size(axis + 2);
    Slide slide{a.kernel_size[axis], stride, padding, padding + (a.ceil_mode ? stride - 1 : 0),
                a.dilation[axis]};
    const c10::SymInt positions = slide.positions(call, length);
    // Rounding up adds no window that starts in the padding.
    const bool overhangs = a.ceil_mode && (positions - 1) * stride >= length + padding;
    sizes.push_back(overhangs ? positions - 1 : positions);
    return slide;
  };
  const Slide down = slide_along(0);
  const Slide across = slide_along(1);
  const Tensor result = empty_channels_last(call, sizes);
  if (!call.is_meta()) {
    nhwc::max_pool(shape_of(a.input, result, a.input.size(1), down, across),
                   floats_of(channels_last(a.input)), write(result).as<float>(), torch_threads());
  }
  return laid_out(result, a.channels_last);
}

Tensor fused_cat(const Call& call, const args::FusedCat& a) {
  std::vector<Tensor> pixels;
  for (const Tensor& images : a.images) {
    check_images(call, "each of images", images);
    pixels.push_back(images.permute({0, 2, 3, 1}));
  }
  return laid_out(at::cat(pixels, 3).contiguous().permute({0, 3, 1, 2}), a.channels_last);
}

}  // namespace foothill::ops::graph
