// The floating-point matmul does the work: decoded filters are its rows, and its columns are
// decoded from the image a panel at a time.
#include <algorithm>
#include <cstdint>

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
  for (int64_t row = 0; row < std::min(taps, block.rows); ++row) {
    const int64_t k = block.row + row;
    const Tap tap(shape, k % taps / shape.x.kernel, k % shape.x.kernel);
    const int64_t first_plane = (block.batch * shape.channels + k / taps) * plane;
    const int64_t channels = divide_up(block.rows - row, taps);
    const auto read_value = [&](int64_t position, int64_t channel) HWY_ATTR {
      return hn::BitCast(WordTag(), Codec::decode(read(position + first_plane + channel * plane)));
    };
    for (int64_t i = 0; i < block.columns; i += kLanes) {
      gather_tap(shape, windows[i / kLanes], tap, read_value, splat_word(0), channels,
                 reinterpret_cast<int32_t*>(to + row * stride + i), taps * stride);
    }
  }
}

template <class Codec>
void convolve_with(const Float8Conv& conv, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const Input weights = {conv.packed_weight, filter_precision(shape)};
  if (shape.is_depthwise()) {
    const auto finish = [&](const float* sums, int64_t count, int64_t filter, int64_t at) {
      scale_sums(conv, sums, count, filter, at);
    };
    return depthwise_sums(shape, conv.input, 0, weights.as<float>(), finish, threads);
  }
  const int64_t plane = shape.output_plane();
  const auto gather = [&](const Block& block, float* to, int64_t stride) {
    with_byte_reader(conv.input.data, shape, [&](const auto& read) {
      gather_panel<Codec>(shape, read, block, to, stride);
    });
  };
  const auto finish = [&](const Block& block, const float* sums, int64_t stride) {
    for_each_image(
        shape, plane, block.column, block.columns, [&](int64_t done, int64_t length, int64_t at) {
          for (int64_t row = 0; row < block.rows; ++row) {
            const int64_t filter = block.batch * shape.filters + block.row + row;
            scale_sums(conv, sums + row * stride + done, length, filter, at + filter * plane);
          }
        });
  };
  const int64_t stride = filter_stride(shape);
  matmul({shape.groups, shape.filters, shape.channels * shape.taps(), shape.batch * plane},
         InputMatrix{weights, stride, 1, shape.filters * stride}, BFloat16Reader{gather},
         BlockWriter(finish), threads);
}

}  // namespace

void convolve_float8(const Float8Conv& conv, const Threads& threads) {
  if (conv.input.code == Code::kHiFloat8) return convolve_with<HiFloat8Codec>(conv, threads);
  convolve_with<E4M3Codec>(conv, threads);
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
