// Float32 convolution for inference: channels-last images, prepacked filters, and an epilogue that
// does the work of the layers after it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/common/threads.h"
#include "kernels/conv/convolution.h"

namespace foothill::kernels::nhwc {

enum class Activation {
  kClamp,  // To [low, high]: ReLU, ReLU6, or none.
  kLeakyRelu,
  kSilu,
  kHardswish,
  kTanhGelu,
  kErfGelu,
};

// y = activation(scale * sum + shift + residual), or with the residual added last.
struct Epilogue {
  const float* scale = nullptr;  // Both are optional, with an element for each channel.
  const float* shift = nullptr;
  const float* residual = nullptr;  // Optional. It is laid out as the output, and apart from it.
  bool residual_last = false;
  Activation activation = Activation::kClamp;
  float low = -std::numeric_limits<float>::infinity();  // Also leaky ReLU's slope.
  float high = std::numeric_limits<float>::infinity();
};

enum class Path {
  kDepthwise,
  kWinograd,   // F(2x2, 3x3): 16 products for four pixels, in place of 36.
  kPointwise,  // The images are the GEMM's left operand as they lie.
  kIm2col,
};

// Shapes have a depth of 1. Without `finite`, the path is one that takes any values.
Path select(const ConvolutionShape& shape, bool finite = true);

// Filters are packed into panels of NR filters. A group's last panel is narrower, but has whole
// vectors. A panel is a row-major matrix with a column for each filter, and a row for each tap and
// channel, in that order. Winograd's 16 positions count as taps, and depthwise filters as one
// group.
struct PanelLayout {
  PanelLayout(const ConvolutionShape& shape, Path path);

  int64_t panels() const { return divide_up(filters, nr); }  // In each group.
  int64_t size() const { return offset(groups, 0); }
  int64_t offset(int64_t group, int64_t panel) const {
    return (group * round_up(filters, lanes) + panel * nr) * rows;
  }
  int64_t columns(int64_t panel) const { return std::min(nr, filters - panel * nr); }
  int64_t width(int64_t panel) const { return round_up(columns(panel), lanes); }

  int64_t groups;
  int64_t filters;  // In each group.
  int64_t rows;
  int64_t lanes;  // These two are the current instruction set's.
  int64_t nr;
};

// `weight` is [filters, channels, height, width]. `packed` starts a cache line.
void pack_filters(const ConvolutionShape& shape, Path path, const float* weight, float* packed,
                  const Threads& threads = {});

// The images are [batch, height, width, channels]. Winograd's transforms subtract, and would turn
// an infinity into NaN. So if that path meets a sum that is not finite this returns false, and the
// caller starts again with select(shape, false).
[[nodiscard]] bool convolve(const ConvolutionShape& shape, Path path, const float* input,
                            const float* packed, const Epilogue& epilogue, float* output,
                            const Threads& threads = {});

// The shape has a group for each channel, and every window holds a pixel. NaN wins.
void max_pool(const ConvolutionShape& shape, const float* input, float* output,
              const Threads& threads = {});

}  // namespace foothill::kernels::nhwc
