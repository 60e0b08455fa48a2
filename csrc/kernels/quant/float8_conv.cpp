// The floating-point matmul does the work: decoded filters are its rows, and its columns are
// windows of the image. Where those overlap much, a few images at a time are decoded beforehand.
// Elsewhere each panel is decoded as it is read.
#include <algorithm>
#include <cstdint>
#include <memory>

#include "kernels/convolution/windows.h"
#include "kernels/matmul/matmul.h"
#include "kernels/quant/conv.h"
#include "kernels/quant/depthwise.h"
#include "kernels/quant/packed_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quant/float8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quant/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostDecoded = 2 << 20;  // Elements.

// The output stage, for `count` results of one filter.
void scale_sums(const Float8Conv& conv, const float* sums, int64_t count, int64_t filter,
                int64_t at) {
  const FloatTag d;
  const Floats bias = hn::Set(d, conv.bias == nullptr ? 0 : conv.bias[filter]);
  const Floats scale = hn::Set(d, scale_of(conv.scale[filter]));
  const auto write = [&](const float* from, auto* to, int64_t length) HWY_ATTR {
    const auto result = [&](Floats sum) HWY_ATTR { return hn::Mul(hn::Add(sum, bias), scale); };
    if (length < kLanes) return store(result(load(d, from, length)), d, to, length);
    for (int64_t i = 0; i < length - kLanes; i += kLanes)
      store(result(load(d, from + i)), d, to + i);
    store(result(load(d, from + length - kLanes)), d, to + length - kLanes);
  };
  if (conv.hifloat8_output == nullptr) {
    return with_element_type(conv.output.precision,
                             [&]<class T>(T) { write(sums, conv.output.as<T>() + at, count); });
  }
  float values[256];
  for (int64_t i = 0; i < count; i += std::ssize(values)) {
    const int64_t length = std::min<int64_t>(std::ssize(values), count - i);
    write(sums + i, &values[0], length);
    encode({values}, {conv.hifloat8_output + at + i, Code::kHiFloat8}, length);
  }
}

// Row k of the right operand is channel k / taps, at tap k % taps.
template <class Codec, class Reader>
HWY_NOINLINE void gather_panel(const QuantConvShape shape, const Reader read, const Block& block,
                               float* to, int64_t stride) {
  Window windows[kMaxPanelWidth / kLanes];
  open_windows(shape, block.column, block.columns, windows);
  const int64_t taps = shape.taps();
  const int64_t plane = shape.input_plane();
  // Older Intel cores take as long over a division as over several vectors.
  int64_t first_plane = (block.batch * shape.channels + block.row / taps) * plane;
  int64_t y = block.row % taps / shape.x.kernel;
  int64_t x = block.row % shape.x.kernel;
  const int64_t whole_channels = block.rows / taps;
  const int64_t extra_rows = block.rows % taps;
  for (int64_t row = 0; row < std::min(taps, block.rows); ++row) {
    const Tap tap(shape, y, x);
    const int64_t channels = whole_channels + (row < extra_rows);
    const auto read_value = [&](int64_t position, int64_t channel) HWY_ATTR {
      return hn::BitCast(WordTag(), Codec::decode(read(position + first_plane + channel * plane)));
    };
    for (int64_t i = 0; i < block.columns; i += kLanes) {
      gather_tap(shape, windows[i / kLanes], tap, read_value, splat_word(0), channels,
                 reinterpret_cast<int32_t*>(to + row * stride + i), taps * stride);
    }
    if (++x == shape.x.kernel) x = 0, ++y;
    if (y == shape.y.kernel) y = 0, first_plane += plane;
  }
}

// Makes the results of `images` images from `first` on. `read` counts its columns from there.
void multiply_filters(const Float8Conv& conv, int64_t first, int64_t images,
                      const BlockReader& read, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const int64_t plane = shape.output_plane();
  const auto finish = [&](const Block& block, const float* sums, int64_t stride) {
    const auto finish_image = [&](int64_t done, int64_t length, int64_t at) {
      for (int64_t row = 0; row < block.rows; ++row) {
        const int64_t filter = block.batch * shape.filters + block.row + row;
        scale_sums(conv, sums + row * stride + done, length, filter, at + filter * plane);
      }
    };
    for_each_image(shape, plane, first * plane + block.column, block.columns, finish_image);
  };
  const Input weights = {conv.packed_weight, filter_precision(shape)};
  const int64_t stride = filter_stride(shape);
  matmul({shape.groups, shape.filters, shape.channels * shape.taps(), images * plane},
         InputMatrix{weights, stride, 1, shape.filters * stride}, BFloat16Reader{read},
         BlockWriter(finish), threads);
}

// Whether each element is read four times or more, and an image fits the buffer.
bool repays_decoding_first(const QuantConvShape& shape) {
  const auto in_range = [](const ConvAxis& axis) {
    return axis.size + 2 * axis.padding <= kMaxConvolutionExtent;
  };
  const int64_t image_size = shape.image_size();
  return shape.taps() / shape.y.stride / shape.x.stride >= 4 && image_size > 0 &&
         image_size <= kMostDecoded && in_range(shape.y) && in_range(shape.x);
}

void convolve_decoded(const Float8Conv& conv, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const int64_t image_size = shape.image_size();
  const int64_t at_once = std::min(shape.batch, kMostDecoded / image_size);
  const auto decoded = std::make_unique_for_overwrite<uint16_t[]>(at_once * image_size);
  Windows windows = forward_windows({.groups = shape.groups,
                                     .in_channels = shape.channels,
                                     .input = {1, shape.y.size, shape.x.size},
                                     .output = {1, shape.y.outputs(), shape.x.outputs()},
                                     .kernel = {1, shape.y.kernel, shape.x.kernel},
                                     .stride = {1, shape.y.stride, shape.x.stride},
                                     .padding = {0, shape.y.padding, shape.x.padding},
                                     .dilation = {1, shape.y.dilation, shape.x.dilation}},
                                    {decoded.get(), Precision::kBFloat16});
  const auto read = [&](const Block& block, float* to, int64_t stride) {
    read_windows(windows, block, to, stride);
  };
  for (int64_t first = 0; first < shape.batch; first += at_once) {
    windows.batch = std::min(at_once, shape.batch - first);
    decode(conv.input + first * image_size, {decoded.get(), Precision::kBFloat16},
           windows.batch * image_size, threads);
    multiply_filters(conv, first, windows.batch, read, threads);
  }
}

template <class Codec>
void convolve_codes(const Float8Conv& conv, const Threads& threads) {
  const auto gather = [&](const Block& block, float* to, int64_t stride) {
    with_byte_reader(conv.input.data, conv.shape, [&](const auto& read) {
      gather_panel<Codec>(conv.shape, read, block, to, stride);
    });
  };
  multiply_filters(conv, 0, conv.shape.batch, gather, threads);
}

}  // namespace

void convolve_float8(const Float8Conv& conv, const Threads& threads) {
  if (conv.shape.is_depthwise()) {
    const auto finish = [&](const float* sums, int64_t count, int64_t filter, int64_t at) {
      scale_sums(conv, sums, count, filter, at);
    };
    const auto* weights = static_cast<const float*>(conv.packed_weight);
    return depthwise_sums(conv.shape, conv.input, 0, weights, finish, threads);
  }
  if (repays_decoding_first(conv.shape)) return convolve_decoded(conv, threads);
  if (conv.input.code == Code::kHiFloat8) return convolve_codes<HiFloat8Codec>(conv, threads);
  convolve_codes<E4M3Codec>(conv, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(convolve_float8);

int64_t packed_float8_conv_bytes(const QuantConvShape& shape) {
  return shape.groups * shape.filters * filter_stride(shape) * size_of(filter_precision(shape));
}

void pack_float8_conv(const QuantConvShape& shape, CodeInput weight, void* packed,
                      const Threads& threads) {
  const int64_t depth = shape.channels * shape.taps();
  const int64_t stride = filter_stride(shape);
  threads.split(shape.groups * shape.filters, (1 << 15) / stride, [&](int64_t begin, int64_t end) {
    for (int64_t f = begin; f < end; ++f) {
      decode(weight + f * depth, Output{packed, filter_precision(shape)} + f * stride, depth);
    }
  });
}

void float8_conv(const Float8Conv& conv, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(convolve_float8)(conv, threads);
}

}  // namespace foothill::kernels
#endif
