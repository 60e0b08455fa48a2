// Deformable convolution: each tap's bilinear sample is laid out in an image, which an ordinary
// convolution then strides over a whole kernel at a time.
#include <ATen/Parallel.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "dispatch/rules/dtypes.h"
#include "ops/framework/float32_array.h"
#include "ops/npu/resampling/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::resampling {
namespace {

void check_list(const Call& call, const Named<at::IntArrayRef>& list, size_t size, int64_t least) {
  const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
  call.check(list.size() == size && std::ranges::all_of(list, fits), kOpsParam, list.name,
             " must be ", size, " int32 values of at least ", least, ", but got ",
             at::IntArrayRef(list));
}

struct Shapes {
  std::vector<c10::SymInt> output, samples;
};

Shapes check_convolution(const Call& call, const args::Deformable& a) {
  for (const Argument& each : {a.input, a.weight, a.offset}) {
    call.check(each.dim() == 4, kOpsParam, each.name, " must have 4 dimensions, but got ",
               each.dim());
  }
  check_list(call, a.kernel_size, 2, 1);
  check_list(call, a.padding, 4, 0);
  for (const auto& list : {a.stride, a.dilation}) {
    check_list(call, list, 4, 1);
    call.check(list[0] == 1 && list[1] == 1, kOpsParam, list.name,
               " must be [1, 1, height, width], but got ", at::IntArrayRef(list));
  }
  const c10::SymInt batch = a.input.sym_size(0), channels = a.input.sym_size(1);
  const c10::SymInt filters = a.weight.sym_size(0);
  call.check(channels > 0 && filters > 0, kOpsParam, "there must be channels, but got ", channels,
             " in and ", filters, " out");
  call.check(a.groups > 0 && channels % a.groups == 0 && filters % a.groups == 0, kOpsParam,
             "groups (", a.groups, ") must divide the channels in (", channels, ") and out (",
             filters, ")");
  call.check(a.deformable_groups > 0 && channels % a.deformable_groups == 0, kOpsParam,
             "deformable_groups (", a.deformable_groups, ") must divide the channels (", channels,
             ")");
  call.check_shape(a.weight, {filters, channels / a.groups, a.kernel_size[0], a.kernel_size[1]});
  if (a.bias.defined()) call.check_shape(a.bias, {filters});

  const auto positions = [&](int64_t axis) {
    const int64_t reach = (a.kernel_size[axis] - 1) * a.dilation[2 + axis] + 1;
    const c10::SymInt padded =
        a.input.sym_size(2 + axis) + a.padding[2 * axis] + a.padding[2 * axis + 1];
    call.check(padded >= reach, kOpsParam, "the dilated kernel (", reach,
               ") must fit in the padded input (", padded, ")");
    return (padded - reach) / a.stride[2 + axis] + 1;
  };
  const c10::SymInt height = positions(0), width = positions(1);
  const int64_t taps = a.deformable_groups * a.kernel_size[0] * a.kernel_size[1];
  call.check_shape(a.offset, {batch, taps * (a.modulated ? 3 : 2), height, width});
  dispatch::report_float32_product(call.op());
  return {{batch, filters, height, width},
          {batch, channels, height * a.kernel_size[0], width * a.kernel_size[1]}};
}

// One tap at one output position. Its sample and pixels count from the start of a channel.
struct Tap {
  int64_t sample;               // Its place among the samples.
  int64_t offset, offset_step;  // The place of its x in `offset`, and the way on to y and the mask.
  std::array<int64_t, 4> pixels;  // The neighbours' places in the input, row by row. -1 is outside.
  float right, down, mask;        // The first two are the distances from the first neighbour.

  std::array<float, 4> weights() const {
    return {(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right};
  }
  std::array<float, 4> values(const float* input) const {
    std::array<float, 4> result{};
    for (size_t i = 0; i < 4; ++i) result[i] = pixels[i] < 0 ? 0 : input[pixels[i]];
    return result;
  }
  float interpolate(const std::array<float, 4>& v) const {
    const std::array<float, 4> w = weights();
    return w[0] * v[0] + w[1] * v[1] + w[2] * v[2] + w[3] * v[3];
  }
};

class Sampler {
 public:
  explicit Sampler(const args::Deformable& a)
      : a_(a),
        offsets_(a.offset),
        input_(a.input.sizes()),
        height_(a.offset.size(2)),
        width_(a.offset.size(3)),
        taps_(a.kernel_size[0] * a.kernel_size[1]),
        group_channels_(input_[1] / a.deformable_groups) {}

  // Calls visit(tap, start of a channel in the input, and among the samples).
  // A thread has whole deformable groups of an image, so no two share a pixel or an offset.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    at::parallel_for(0, input_[0] * a_.deformable_groups, 1, [&](int64_t begin, int64_t end) {
      std::vector<Tap> line(width_ * taps_);
      for (int64_t row = begin * height_; row < end * height_; ++row) {
        const int64_t group = row / height_;
        for (int64_t i = 0; i < std::ssize(line); ++i) {
          line[i] = locate(group, row % height_, i / taps_, i % taps_);
        }
        for (int64_t plane = group * group_channels_; plane < (group + 1) * group_channels_;
             ++plane) {
          for (const Tap& tap : line) {
            visit(tap, plane * input_[2] * input_[3], plane * height_ * width_ * taps_);
          }
        }
      }
    });
  }

 private:
  // `group` counts over all images.
  Tap locate(int64_t group, int64_t row, int64_t column, int64_t index) const {
    const int64_t tap_row = index / a_.kernel_size[1], tap_column = index % a_.kernel_size[1];
    const int64_t groups = a_.deformable_groups;
    const int64_t channel =
        (group / groups * (a_.modulated ? 3 : 2) * groups + group % groups) * taps_ + index;
    Tap tap{};
    tap.sample =
        ((row * a_.kernel_size[0] + tap_row) * width_ + column) * a_.kernel_size[1] + tap_column;
    tap.offset = (channel * height_ + row) * width_ + column;
    tap.offset_step = groups * taps_ * height_ * width_;
    const float* offset = offsets_.data() + tap.offset;
    const float x = offset[0] + static_cast<float>(column * a_.stride[3] +
                                                   tap_column * a_.dilation[3] - a_.padding[2]);
    const float y =
        offset[tap.offset_step] +
        static_cast<float>(row * a_.stride[2] + tap_row * a_.dilation[2] - a_.padding[0]);
    tap.mask = a_.modulated ? offset[2 * tap.offset_step] : 1;
    tap.right = x - std::floor(x);
    tap.down = y - std::floor(y);
    tap.pixels.fill(-1);
    const bool is_near = x > -1 && y > -1 && x < static_cast<float>(input_[3]) &&
                         y < static_cast<float>(input_[2]);  // NaN is not.
    if (!is_near) return tap;
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t r = static_cast<int64_t>(std::floor(y)) + i / 2;
      const int64_t c = static_cast<int64_t>(std::floor(x)) + i % 2;
      if (r >= 0 && r < input_[2] && c >= 0 && c < input_[3]) tap.pixels[i] = r * input_[3] + c;
    }
    return tap;
  }

  const args::Deformable& a_;
  Float32Array offsets_;
  at::IntArrayRef input_;
  int64_t height_, width_, taps_, group_channels_;
};

// The older kernels cast everything to float32.
Tensor convolution_result(const Tensor& values, const Tensor& model) {
  return runtime::supports(chips::kAclopKernels) ? values.contiguous()
                                                 : rounded_like(values, model);
}

}  // namespace

TwoTensors deformable_conv2d(const Call& call, const args::Deformable& a) {
  const Shapes shapes = check_convolution(call, a);
  const Tensor samples = call.empty(shapes.samples, at::kFloat);
  if (call.is_meta() || samples.numel() == 0) {
    return {convolution_result(call.empty(shapes.output, at::kFloat), a.input),
            convolution_result(samples, a.input)};
  }
  const Float32Array input(a.input), weight(a.weight), bias(a.bias);
  const float* in = input.data();
  float* out = samples.mutable_data_ptr<float>();
  Sampler(a).for_each_tap([&](const Tap& tap, int64_t pixels, int64_t first_sample) {
    out[first_sample + tap.sample] = tap.mask * tap.interpolate(tap.values(in + pixels));
  });
  const Tensor output = at::convolution(samples, weight.tensor(), bias.tensor(), a.kernel_size,
                                        {0, 0}, {1, 1}, false, {0, 0}, a.groups);
  return {convolution_result(output, a.input), convolution_result(samples, a.input)};
}

FourTensors deformable_conv2dbk(const Call& call, const args::Deformable& a) {
  const Shapes shapes = check_convolution(call, a);
  call.check_shape(a.grad_output, shapes.output);
  call.check_shape(a.offset_out, shapes.samples);
  const auto zeros = [&](c10::SymIntArrayRef shape) {
    return call.empty(shape, at::kFloat).zero_();
  };
  const Tensor of_input = zeros(a.input.sym_sizes());
  const Tensor of_offset = zeros(a.offset.sym_sizes());
  Tensor of_samples, of_weight = zeros(a.weight.sym_sizes()),
                     of_bias = zeros({a.weight.sym_size(0)});

  if (!call.is_meta() && a.offset_out.numel() != 0) {
    std::tie(of_samples, of_weight, of_bias) = at::convolution_backward(
        Float32Array(a.grad_output).tensor(), Float32Array(a.offset_out).tensor(),
        Float32Array(a.weight).tensor(), of_bias.sizes(), a.kernel_size, {0, 0}, {1, 1}, false,
        {0, 0}, a.groups, {true, true, true});
    const Float32Array input(a.input), incoming(of_samples);
    const float* in = input.data();
    const float* grads = incoming.data();
    float* to_input = of_input.mutable_data_ptr<float>();
    float* to_offset = of_offset.mutable_data_ptr<float>();
    Sampler(a).for_each_tap([&](const Tap& tap, int64_t pixels, int64_t first_sample) {
      const float grad = grads[first_sample + tap.sample];
      const float masked = grad * tap.mask;
      const std::array<float, 4> v = tap.values(in + pixels), weights = tap.weights();
      for (size_t i = 0; i < 4; ++i) {
        if (tap.pixels[i] >= 0) to_input[pixels + tap.pixels[i]] += masked * weights[i];
      }
      float* own = to_offset + tap.offset;
      own[0] += masked * ((1 - tap.down) * (v[1] - v[0]) + tap.down * (v[3] - v[2]));
      own[tap.offset_step] +=
          masked * ((1 - tap.right) * (v[2] - v[0]) + tap.right * (v[3] - v[1]));
      if (a.modulated) own[2 * tap.offset_step] += grad * tap.interpolate(v);
    });
  }
  return {convolution_result(of_input, a.input), convolution_result(of_weight, a.weight),
          convolution_result(of_offset, a.offset), convolution_result(of_bias, a.grad_output)};
}

}  // namespace foothill::ops::resampling
