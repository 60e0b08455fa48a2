// Quantised 2-D convolution of NCHW tensors with prepacked weights:
//   y = (conv(x, weight) + bias) * scale, with a bias and a scale for each filter.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/quantize/codes.h"

namespace foothill::kernels {

// The padded size must be below 2^31.
struct ConvAxis {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t fixed_outputs = 0;  // If not 0, the padding at the end is made to fit.

  int64_t outputs() const {
    if (fixed_outputs != 0) return fixed_outputs;
    return (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
  }
};

// The weight is [groups * filters][channels][y.kernel][x.kernel].
struct QuantConvShape {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t channels = 1;  // In each group.
  int64_t filters = 1;   // In each group.
  ConvAxis y;
  ConvAxis x;

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t input_plane() const { return y.size * x.size; }
  int64_t output_plane() const { return y.outputs() * x.outputs(); }
  int64_t image_size() const { return groups * channels * input_plane(); }
  int64_t input_size() const { return batch * image_size(); }
  int64_t weight_size() const { return groups * filters * channels * taps(); }
};

// Sums are exact, and wrap if they leave int32.
struct Int8Conv {
  QuantConvShape shape;
  const int8_t* input = nullptr;
  int8_t padding_value = 0;
  const void* packed_weight = nullptr;
  const int32_t* bias = nullptr;   // Optional.
  const int64_t* scale = nullptr;  // See packed_scale.h.
  Float16* output = nullptr;
};

// The format of prepacked weights depends on the path and the instruction set. They serve every
// shape that has the same weight, groups and value of this function, and need the alignment of
// int32.
int64_t int8_conv_packing(const QuantConvShape& shape);
int64_t packed_int8_conv_bytes(const QuantConvShape& shape);
void pack_int8_conv(const QuantConvShape& shape, const int8_t* weight, void* packed,
                    const Threads& threads = {});
void int8_conv(const Int8Conv& conv, const Threads& threads = {});

// Products are exact and sums are float32. Padding is zero.
struct Float8Conv {
  QuantConvShape shape;
  CodeInput input;  // HiFloat8 or E4M3.
  const void* packed_weight = nullptr;
  const float* bias = nullptr;  // Optional.
  const int64_t* scale = nullptr;
  Output output;
  uint8_t* hifloat8_output = nullptr;  // Takes the place of `output`.
};

// These prepacked weights serve every shape that has the same weight.
int64_t packed_float8_conv_bytes(const QuantConvShape& shape);
void pack_float8_conv(const QuantConvShape& shape, CodeInput weight, void* packed,
                      const Threads& threads = {});
void float8_conv(const Float8Conv& conv, const Threads& threads = {});

}  // namespace foothill::kernels
