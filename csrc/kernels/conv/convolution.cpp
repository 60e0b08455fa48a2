// Each pass is weights times windows, or gradients times transposed windows. The windows of the
// whole batch form one matrix, so small images waste no lanes.
#include "kernels/conv/convolution.h"

#include <algorithm>

#include "kernels/conv/depthwise.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/spread.h"
#include "kernels/conv/windows.h"
#include "kernels/gemm/matmul.h"

namespace foothill::kernels {
namespace {

constexpr Extent kOnes = {1, 1, 1};
constexpr Extent kZeros = {0, 0, 0};

bool is_pointwise(const ConvolutionShape& s) {
  return s.kernel == kOnes && s.stride == kOnes && s.padding == kZeros && s.input == s.output;
}

// Each image is then a matrix as it stands, and wide enough to fill its panels.
bool is_plain_product(const ConvolutionShape& s) {
  return is_pointwise(s) && s.groups == 1 && volume(s.input) >= 8 * kMaxPanelWidth;
}

// A weight gradient has to transpose its right operand. That can be the gradients, which are fewer
// than the windows, if they fill a panel's lanes and the result is cheap to transpose in turn.
bool suits_transposed_result(const ConvolutionShape& s, const Windows& windows) {
  constexpr int64_t kManyWindows = 2048;
  return !is_pointwise(s) && windows.rows() > s.out_channels && s.out_channels >= 2 * kMaxLanes &&
         windows.columns() >= kManyWindows;
}

// Images as one [channels, positions] matrix each.
template <class Void>
Matrix<Void> planes(Buffer<Void> images, int64_t channels, int64_t positions) {
  return {images, positions, 1, channels * positions};
}

Destination biased(const OutputMatrix& c, Input bias) {
  return {c, 1, 1, {bias, 1, 0}};
}

// The result has `channels` planes in each group, and an element in each for every window.
void multiply_windows(const InputMatrix& weights, const Windows& windows, int64_t channels,
                      Input bias, Output result, const Threads& threads) {
  const int64_t positions = volume(windows.grid);
  const Destination to = biased(planes(result, windows.groups * channels, positions), bias);
  const BlockReader read = [&](const Block& block, float* panel, int64_t stride) {
    read_windows(windows, block, panel, stride);
  };
  const BlockWriter write = [&](const Block& block, const float* sums, int64_t stride) {
    const int64_t channel = block.batch * channels + block.row;
    for_each_line(block.column, block.columns, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t count) {
                    write_block(to, {image, channel, at, block.rows, count}, sums + done, stride);
                  });
  };
  matmul({windows.groups, channels, windows.rows(), windows.columns()}, weights,
         operand_of(windows.images, read), write, threads);
}

}  // namespace

void convolve(const ConvolutionShape& s, Input input, Input weight, Input bias, Output output,
              const Threads& threads) {
  if (depthwise::suits(s)) return depthwise::convolve(s, input, weight, bias, output, threads);
  if (is_plain_product(s)) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.out_channels, s.in_channels, positions},
                  InputMatrix{weight, s.in_channels}, planes(input, s.in_channels, positions),
                  biased(planes(output, s.out_channels, positions), bias), threads);
  }
  if (direct::convolve(s, input, weight, bias, output, threads)) return;
  const Windows windows = forward_windows(s, input);
  multiply_windows(planes(weight, s.out_channels, windows.rows()), windows, s.out_channels, bias,
                   output, threads);
}

void convolve_transposed(const ConvolutionShape& s, Input output, Input weight, Input bias,
                         Output input, const Threads& threads) {
  if (depthwise::suits(s))
    return depthwise::convolve_transposed(s, output, weight, bias, input, threads);
  const InputMatrix lone_tap{weight, 1, s.in_channels,
                             s.groups == 1 ? 0 : s.out_channels * s.in_channels};
  if (is_plain_product(s)) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.in_channels, s.out_channels, positions}, lone_tap,
                  planes(output, s.out_channels, positions),
                  biased(planes(input, s.in_channels, positions), bias), threads);
  }

  if (direct::convolve_transposed(s, output, weight, bias, input, threads)) return;
  if (!is_pointwise(s)) return spread_products(s, output, weight, bias, input, threads);
  const Windows windows{output,   s.batch,  s.groups, s.out_channels,
                        s.output, s.output, kOnes,    {kZeros}};
  multiply_windows(lone_tap, windows, s.in_channels, bias, input, threads);
}

void convolution_weight_gradient(const ConvolutionShape& s, Input input, Input grad_output,
                                 Output grad_weight, const Threads& threads) {
  if (depthwise::suits(s))
    return depthwise::weight_gradient(s, input, grad_output, grad_weight, threads);
  if (direct::weight_gradient(s, input, grad_output, grad_weight, threads)) return;
  const Windows windows = forward_windows(s, input);
  const int64_t positions = volume(s.output);
  const InputMatrix gradients = planes(grad_output, s.groups * s.out_channels, positions);
  const InputMatrix inputs = planes(input, s.groups * s.in_channels, positions);

  const BlockReader read_gradients = [&](const Block& block, float* rows, int64_t stride) {
    const int64_t channel = block.batch * s.out_channels + block.row;
    for_each_line(block.column, block.columns, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t length) {
                    read_block(gradients, {image, channel, at, block.rows, length}, rows + done,
                               stride);
                  });
  };
  const BlockReader read_inputs = [&](const Block& block, float* panel, int64_t stride) {
    const int64_t channel = block.batch * s.in_channels + block.column;
    for_each_line(block.row, block.rows, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t length) {
                    read_block(inputs.transposed(), {image, at, channel, length, block.columns},
                               panel + done * stride, stride);
                  });
  };
  const BlockReader read = [&](const Block& block, float* rows, int64_t stride) {
    read_windows(windows, block, rows, stride);
  };
  const OutputMatrix result = planes(grad_weight, s.out_channels, windows.rows());
  if (suits_transposed_result(s, windows)) {
    return matmul({s.groups, windows.rows(), windows.columns(), s.out_channels},
                  operand_of(input, read), transposed_operand_of(grad_output, read_gradients),
                  Destination{result.transposed()}, threads);
  }
  matmul({s.groups, s.out_channels, windows.columns(), windows.rows()},
         operand_of(grad_output, read_gradients),
         is_pointwise(s) ? operand_of(input, read_inputs) : transposed_operand_of(input, read),
         Destination{result}, threads);
}

void convolution_bias_gradient(int64_t batch, int64_t channels, int64_t positions,
                               Input grad_output, Output grad_bias, const Threads& threads) {
  const float one = 1;
  const InputMatrix ones{{&one}, 0, 0};
  const AlignedFloats of_planes = allocate_floats(batch * channels);
  matmul({1, 1, positions, batch * channels}, ones, InputMatrix{grad_output, 1, positions},
         Destination{{{of_planes.get()}}}, threads);
  matmul({1, 1, batch, channels}, ones, InputMatrix{{of_planes.get()}, channels},
         Destination{{grad_bias}}, threads);
}

}  // namespace foothill::kernels
