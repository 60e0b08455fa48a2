// FP8 convolution by the floating-point kernels. Weights are prepacked as bfloat16, which holds
// every FP8 value. The input is decoded to bfloat16 a few images at a time, or a few rows if an
// image is large. Each such part goes through im2col and the GEMM, or through the depthwise kernel,
// and the epilogue applies the bias and the scale to their float32 sums.
#include <hwy/cache_control.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/common/cache.h"
#include "kernels/common/paths.h"
#include "kernels/conv/depthwise.h"
#include "kernels/conv/im2col.h"
#include "kernels/gemm/matmul.h"
#include "kernels/qconv/conv.h"
#include "kernels/quantize/packed_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qconv/float8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostDecoded = 2 << 20;  // Elements.

// The elements from one prepacked filter to the next. At a power of two they would share cache
// sets.
int64_t filter_stride(const QuantConvShape& shape) {
  return round_up(shape.channels * shape.taps(), 32) | 32;
}

// For `count` results of one filter, which go to the output from `at` on.
void epilogue(const Float8Conv& conv, const float* sums, int64_t count, int64_t filter, int64_t at,
              bool streams = false) {
  const FloatTag d;
  const Floats bias = hn::Set(d, conv.bias == nullptr ? 0 : conv.bias[filter]);
  const Floats scale = hn::Set(d, scale_of(conv.scale[filter]));
  const auto write = [&](const float* from, auto* to, int64_t length) HWY_ATTR {
    const auto result = [&](Floats sum) HWY_ATTR { return hn::Mul(hn::Add(sum, bias), scale); };
    if (streams && starts_line(to) && starts_line(to + length)) {
      for (int64_t i = 0; i < length; i += kLanes)
        store_or_stream(true, result(load(d, from + i)), to + i);
      return;
    }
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

// Part of the input, decoded, and the convolution that makes the output pixels from `first` on.
struct DecodedPart {
  ConvolutionShape shape;
  Input input;
  int64_t first;
};

void convolve_by_gemm(const Float8Conv& conv, const DecodedPart& part, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const Im2col im2col = im2col_of(part.shape, part.input);
  const int64_t plane = shape.output_plane();
  const bool streams =
      conv.hifloat8_output == nullptr && conv.output.precision == Precision::kFloat32 &&
      outgrows_cache(shape.batch * shape.groups * shape.filters * plane * int64_t{sizeof(float)});
  const auto read = [&](const Block& block, float* to, int64_t stride) {
    read_im2col(im2col, block, to, stride);
  };
  const auto finish = [&](const Block& block, const float* sums, int64_t stride) {
    const int64_t top = block.batch * shape.filters + block.row;
    for_each_line(part.first + block.column, block.columns, plane,
                  [&](int64_t image, int64_t at, int64_t done, int64_t length) {
                    at += (image * shape.groups * shape.filters + top) * plane;
                    for (int64_t row = 0; row < block.rows; ++row) {
                      epilogue(conv, sums + row * stride + done, length, top + row,
                               at + row * plane, streams);
                    }
                  });
    if (streams) hwy::FlushStream();
  };
  const Input weights = {conv.packed_weight, Precision::kBFloat16};
  const int64_t stride = filter_stride(shape);
  matmul({shape.groups, shape.filters, im2col.rows(), im2col.columns()},
         InputMatrix{weights, stride, 1, shape.filters * stride},
         NarrowReader{read, Precision::kBFloat16}, BlockWriter(finish), threads);
}

// The depthwise kernel has one filter in each group, so it runs once for each of those here.
void convolve_depthwise(const Float8Conv& conv, const DecodedPart& part, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const int64_t planes = part.shape.batch * shape.groups;
  const int64_t length = volume(part.shape.output);
  const int64_t plane = shape.output_plane();
  const int64_t start =
      part.first / plane * shape.groups * shape.filters * plane + part.first % plane;
  const auto* packed = static_cast<const BFloat16*>(conv.packed_weight);
  std::vector<BFloat16> weights(shape.groups * shape.taps());
  const auto sums = std::make_unique_for_overwrite<float[]>(planes * length);
  for (int64_t f = 0; f < shape.filters; ++f) {
    for (int64_t group = 0; group < shape.groups; ++group) {
      std::copy_n(packed + (group * shape.filters + f) * filter_stride(shape), shape.taps(),
                  &weights[group * shape.taps()]);
    }
    depthwise::convolve(part.shape, part.input, {weights.data(), Precision::kBFloat16}, {},
                        {sums.get()}, threads);
    threads.split(planes, (1 << 15) / length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        epilogue(conv, &sums[i * length], length, i % shape.groups * shape.filters + f,
                 start + (i * shape.filters + f) * plane);
      }
    });
  }
}

using Path = void (*)(const Float8Conv&, const DecodedPart&, const Threads&);

// Both paths take the same prepacked weights.
Path select(const QuantConvShape& shape) {
  // The depthwise kernel's tiles hold every row and column that the filter passes over.
  const auto compact = [](const ConvAxis& axis) {
    return axis.size > 0 && axis.stride <= 4 && (axis.kernel - 1) * axis.dilation < 64;
  };
  return choose_path<Path>({
      {convolve_depthwise, "float8_conv.depthwise",
       shape.channels == 1 && compact(shape.y) && compact(shape.x), shape.filters <= 3},
      {convolve_by_gemm, "float8_conv.im2col"},
  });
}

// Some rows of output, in some images.
struct Part {
  int64_t image;
  int64_t images;
  int64_t top;
  int64_t rows;
};

int64_t rows_reached(const ConvAxis& y, int64_t outputs) {
  return (outputs - 1) * y.stride + (y.kernel - 1) * y.dilation + 1;
}

// Decodes the input rows that a part reads, which are all of them if it is whole images. One that
// reads only padding still gets a row, since the depthwise kernel takes no empty input.
DecodedPart decode_part(const Float8Conv& conv, const Part& part, Output decoded,
                        const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const ConvAxis& y = shape.y;
  const ConvAxis& x = shape.x;
  const int64_t corner = part.top * y.stride - y.padding;
  const int64_t top = std::clamp<int64_t>(corner, 0, std::max<int64_t>(y.size - 1, 0));
  const int64_t bottom =
      part.rows == y.outputs()
          ? y.size
          : std::min(std::max(corner + rows_reached(y, part.rows), top + 1), y.size);
  const int64_t planes = part.images * shape.groups * shape.channels;
  const int64_t length = (bottom - top) * x.size;
  const CodeInput first = conv.input + part.image * shape.image_size() + top * x.size;
  if (length == shape.input_plane()) {
    decode(first, decoded, planes * length, threads);
  } else {
    threads.split(planes, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        decode(first + i * shape.input_plane(), decoded + i * length, length);
      }
    });
  }
  return {{.batch = part.images,
           .groups = shape.groups,
           .in_channels = shape.channels,
           .input = {1, bottom - top, x.size},
           .output = {1, part.rows, x.outputs()},
           .kernel = {1, y.kernel, x.kernel},
           .stride = {1, y.stride, x.stride},
           .padding = {0, top - corner, x.padding},
           .dilation = {1, y.dilation, x.dilation}},
          decoded,
          part.image * shape.output_plane() + part.top * x.outputs()};
}

}  // namespace

void convolve_float8(const Float8Conv& conv, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
  const Path convolve_part = select(shape);
  const int64_t height = shape.y.outputs();
  const int64_t row_size = shape.groups * shape.channels * shape.x.size;
  const int64_t images = std::clamp<int64_t>(kMostDecoded / (shape.image_size() + 1), 1,
                                             std::max<int64_t>(shape.batch, 1));
  int64_t rows = height;
  if (shape.image_size() > kMostDecoded) {
    // Parts overlap by the kernel's reach, so thin ones would mostly decode the same rows again.
    const int64_t reach = rows_reached(shape.y, 1);
    const int64_t fitting =
        std::max(kMostDecoded / row_size - reach, reach - 1) / shape.y.stride + 1;
    rows = divide_up(height, divide_up(height, fitting));
  }
  const int64_t input_rows =
      rows == height ? shape.y.size : std::min(rows_reached(shape.y, rows), shape.y.size);
  const auto decoded = std::make_unique_for_overwrite<uint16_t[]>(images * input_rows * row_size);
  for (int64_t image = 0; image < shape.batch; image += images) {
    for (int64_t top = 0; top < height; top += rows) {
      const Part part{image, std::min(images, shape.batch - image), top,
                      std::min(rows, height - top)};
      convolve_part(conv, decode_part(conv, part, {decoded.get(), Precision::kBFloat16}, threads),
                    threads);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(convolve_float8);

int64_t packed_float8_conv_bytes(const QuantConvShape& shape) {
  return shape.groups * shape.filters * HWY_STATIC_DISPATCH(filter_stride)(shape) *
         int64_t{sizeof(BFloat16)};
}

void pack_float8_conv(const QuantConvShape& shape, CodeInput weight, void* packed,
                      const Threads& threads) {
  const int64_t k = shape.channels * shape.taps();
  const int64_t stride = HWY_STATIC_DISPATCH(filter_stride)(shape);
  threads.split(shape.groups * shape.filters, (1 << 15) / stride, [&](int64_t begin, int64_t end) {
    for (int64_t f = begin; f < end; ++f) {
      decode(weight + f * k, Output{packed, Precision::kBFloat16} + f * stride, k);
    }
  });
}

void float8_conv(const Float8Conv& conv, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(convolve_float8)(conv, threads);
}

}  // namespace foothill::kernels
#endif
