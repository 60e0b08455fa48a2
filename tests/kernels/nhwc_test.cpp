#include <random>
#include <vector>

#include "harness.h"
#include "kernels/conv/nhwc/convolution.h"
#include "kernels/gemm/matrix.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(ChannelsLast);

struct Layer {
  int64_t batch, groups, in_channels, out_channels, height, width, kernel, stride, padding,
      dilation;

  ConvolutionShape shape() const {
    const auto outputs = [&](int64_t size) {
      return (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
    };
    return {.batch = batch,
            .groups = groups,
            .in_channels = in_channels,
            .out_channels = out_channels,
            .input = {1, height, width},
            .output = {1, outputs(height), outputs(width)},
            .kernel = {1, kernel, kernel},
            .stride = {1, stride, stride},
            .padding = {0, padding, padding},
            .dilation = {1, dilation, dilation}};
  }
};

// Ragged panels, several blocks of rows and of K, odd tiles, groups, and windows in the padding.
constexpr Layer kLayers[] = {{2, 1, 3, 5, 9, 8, 7, 2, 3, 1},    {1, 1, 300, 70, 1, 229, 1, 1, 0, 1},
                             {2, 1, 19, 67, 9, 13, 3, 1, 1, 1}, {1, 2, 16, 9, 6, 5, 3, 1, 0, 1},
                             {2, 71, 1, 1, 6, 7, 3, 2, 1, 1},   {1, 3, 2, 4, 5, 5, 2, 1, 4, 3},
                             {1, 2, 5, 3, 4, 4, 1, 1, 0, 1},    {1, 1, 1, 1, 1, 1, 3, 1, 1, 1}};

std::vector<float> random_floats(int64_t count) {
  std::mt19937 engine(count);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return values;
}

double sum_at(const Layer& l, const std::vector<float>& x, const std::vector<float>& weight,
              int64_t pixel, int64_t filter) {
  const Extent size = l.shape().output;
  double sum = 0;
  for (int64_t tap = 0; tap < l.kernel * l.kernel; ++tap) {
    const int64_t y =
        pixel / size[2] % size[1] * l.stride - l.padding + tap / l.kernel * l.dilation;
    const int64_t across = pixel % size[2] * l.stride - l.padding + tap % l.kernel * l.dilation;
    if (y < 0 || y >= l.height || across < 0 || across >= l.width) continue;
    const int64_t from = (pixel / volume(size) * l.height + y) * l.width + across;
    for (int64_t c = 0; c < l.in_channels; ++c) {
      sum += double{x[(from * l.groups + filter / l.out_channels) * l.in_channels + c]} *
             weight[(filter * l.in_channels + c) * l.kernel * l.kernel + tap];
    }
  }
  return sum;
}

TEST_P(ChannelsLast, ConvolutionMatchesFloat64) {
  for (const Layer& layer : kLayers) {
    const ConvolutionShape s = layer.shape();
    const int64_t filters = s.groups * s.out_channels;
    const int64_t depth = s.in_channels * volume(s.kernel);
    const auto x = random_floats(s.batch * volume(s.input) * s.groups * s.in_channels);
    const auto weight = random_floats(filters * depth);
    const auto affine = random_floats(2 * filters);
    const auto residual = random_floats(s.batch * volume(s.output) * filters);
    const nhwc::Epilogue epilogue{
        .scale = affine.data(), .shift = &affine[filters], .residual = residual.data(), .low = -1};
    on_every_path([&] {
      const nhwc::Path path = nhwc::select(s);
      const AlignedFloats packed = allocate_floats(nhwc::PanelLayout(s, path).size());
      nhwc::pack_filters(s, path, weight.data(), packed.get(), test_threads(2));
      std::vector<float> y(residual.size(), NAN);
      ASSERT_TRUE(
          nhwc::convolve(s, path, x.data(), packed.get(), epilogue, y.data(), test_threads(3)));
      for (int64_t i = 0; i < std::ssize(y); ++i) {
        const int64_t filter = i % filters;
        const double sum = sum_at(layer, x, weight, i / filters, filter);
        const double expected = sum * affine[filter] + affine[filters + filter] + residual[i];
        // Each of `depth` additions rounds a sum of about that size, and the errors are
        // independent.
        const double size = std::sqrt(depth) + std::abs(sum) + 2;
        ASSERT_TRUE(close(y[i], std::max(expected, -1.0), 6e-8 * (2 + std::sqrt(depth)) * size))
            << i;
      }
    });
  }
}

}  // namespace
}  // namespace foothill::kernels
